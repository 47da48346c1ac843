/*
 * Findings as the XML of Ant's JUnit task, which GitLab and Jenkins show as tests. It keeps to what
 * the schemas of both Ant and Jenkins allow.
 */
#include <stdlib.h>
#include <time.h>

#include "cli/report/formats.h"
#include "cli/report/source.h"
#include "tools/common/text.h"

/* Frees @text, which is from description(). */
static void put_escaped(char *text)
{
	for (const char *at = text; *at; at++) {
		/* XML has no U+FFFE or U+FFFF. */
		if (!strncmp(at, "\xef\xbf\xbe", 3) || !strncmp(at, "\xef\xbf\xbf", 3)) {
			putchar('?');
			at += 2;
		} else if (strchr("<>&\"", *at)) {
			printf("&#%d;", *at);
		} else {
			putchar(*at);
		}
	}
	free(text);
}

static void put_attribute(const char *name, describer *describe, const json_t *finding)
{
	printf(" %s=\"", name);
	put_escaped(description(describe, finding));
	putchar('"');
}

static void describe_rule(FILE *out, const json_t *finding)
{
	text_put_plain(out, text_in(finding, "rule"));
}

static void describe_name(FILE *out, const json_t *finding)
{
	const json_t *frame = finding_best_frame(finding);

	describe_rule(out, finding);
	if (frame) {
		fputs(" in ", out);
		describe_frame(out, frame);
	}
}

/* GitLab shows only the first of the cases that share a name. @uses counts each name. */
static void put_name(const json_t *finding, json_t *uses)
{
	char *name = description(describe_name, finding);
	json_int_t use = number_in(uses, name) + 1;

	json_object_set_new(uses, name, json_integer(use));
	put_escaped(name);
	if (use > 1)
		printf(" (%" JSON_INTEGER_FORMAT ")", use);
}

/* A case that passes would show nothing, so what is no error is a skipped one. */
static void put_case(const json_t *finding, json_t *uses)
{
	const char *element = is_error(finding) ? "failure" : "skipped";

	printf("    <testcase classname=\"verbena\" time=\"0\" name=\"");
	put_name(finding, uses);
	printf("\">\n      <%s", element);
	if (is_error(finding))
		put_attribute("type", describe_rule, finding);
	put_attribute("message", describe_mistake, finding);
	putchar('>');
	put_escaped(description(describe_finding, finding));
	printf("</%s>\n    </testcase>\n", element);
}

/* That of the first finding, so that a report always gives the same file. */
static void put_timestamp(const json_t *findings)
{
	time_t seconds = number_in(json_array_get(findings, 0), "time_ms") / 1000;
	char text[sizeof("1970-01-01T00:00:00")];
	struct tm fields;

	if (seconds < 0 || !gmtime_r(&seconds, &fields) ||
	    !strftime(text, sizeof(text), "%FT%T", &fields))
		snprintf(text, sizeof(text), "1970-01-01T00:00:00");
	printf(" timestamp=\"%s\"", text);
}

void write_junit(const json_t *findings)
{
	size_t count = json_array_size(findings), errors = 0, i;
	json_t *uses = json_object();
	const json_t *finding;

	json_array_foreach(findings, i, finding) errors += is_error(finding);
	printf("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
	       "<testsuites>\n"
	       "  <testsuite name=\"verbena\" package=\"verbena\" id=\"0\" hostname=\"localhost\"");
	put_timestamp(findings);
	printf(" time=\"0\" tests=\"%zu\" failures=\"%zu\" errors=\"0\" skipped=\"%zu\">\n"
	       "    <properties/>\n",
	       count ? count : 1, errors, count - errors);
	json_array_foreach(findings, i, finding) put_case(finding, uses);
	/* Jenkins takes a file without cases for a broken one. */
	if (!count)
		puts("    <testcase classname=\"verbena\" time=\"0\" name=\"no findings\"/>");
	puts("    <system-out/>\n"
	     "    <system-err/>\n"
	     "  </testsuite>\n"
	     "</testsuites>");
	json_decref(uses);
}
