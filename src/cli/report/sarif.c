/* Findings as SARIF 2.1.0, which GitHub's code scanning shows beside the source. */
#include <ctype.h>
#include <stdlib.h>

#include "cli/report/formats.h"
#include "cli/report/source.h"
#include "tools/common/die.h"
#include "tools/common/rule_text.h"
#include "tools/common/suppressions.h"
#include "tools/common/text.h"

#define SCHEMA \
	"https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"

/* Even plain text has links, [like](this), and placeholders, like {0}: sections 3.11.5 and 6. */
static void put_inert(FILE *out, const json_t *string)
{
	const char *text = json_string_value(string);
	bool has_link = strstr(text, "](");

	for (const char *at = text; *at; at++) {
		int digits = (int)strspn(at + 1, "0123456789");

		if (*at == '{' && digits && at[1 + digits] == '}') {
			fprintf(out, "{{%.*s}}", digits, at + 1);
			at += 1 + digits;
		} else {
			fprintf(out, "%s%c", has_link && strchr("[]\\", *at) ? "\\" : "", *at);
		}
	}
}

static json_t *described(describer *describe, const json_t *object)
{
	char *text = description(describe, object);
	json_t *string = must_get(json_string(text), "a path that is not UTF-8");

	free(text);
	return string;
}

static json_t *message(describer *describe, const json_t *object)
{
	json_t *text = described(describe, object);
	json_t *result = json_pack("{so}", "text", described(put_inert, text));

	json_decref(text);
	return result;
}

static json_t *artifact(const struct source *source)
{
	char uri[sizeof("file://") + 3 * sizeof(source->path)];
	char *end = stpcpy(uri, *source->path == '/' ? "file://" : "");

	for (const uint8_t *at = (const uint8_t *)source->path; *at; at++)
		end += snprintf(end, sizeof("%XX"),
				isalnum(*at) || strchr("/-._~", *at) ? "%c" : "%%%02X", *at);
	return json_pack("{ss ss*}", "uri", uri, "uriBaseId",
			 *source->path == '/' ? NULL : "%SRCROOT%");
}

/* GitHub refuses a result that has no file, so the program, or else @report, stands in. */
static json_t *location(const json_t *frame, const char *report)
{
	const char *function = text_in(frame, "function"), *module = text_in(frame, "module");
	json_int_t line = number_in(frame, "line");
	struct source source;

	source_of(&source, frame);
	if (!*source.path) {
		source_at(&source, *module ? module : report);
		line = 0;
	}
	return json_pack("{s{so so*} so*}", "physicalLocation", "artifactLocation",
			 artifact(&source), "region",
			 line > 0 ? json_pack("{sI}", "startLine", line) : NULL, "logicalLocations",
			 *function ? json_pack("[{ss ss}]", "name", function, "kind", "function") :
				     NULL);
}

static void describe_label(FILE *out, const json_t *stack)
{
	text_put_plain(out, text_in(stack, "label"));
	fputs(" here", out);
}

static void describe_result(FILE *out, const json_t *finding)
{
	describe_mistake(out, finding);
	fputs("\nSeen ", out);
	describe_extent(out, finding);
	putc('.', out);
	if (*text_in(finding, "request")) {
		fputs("\nRequest: ", out);
		text_put_plain(out, text_in(finding, "request"));
	}
}

/* GitHub shows related locations, and other viewers show stacks. */
static void add_stack(json_t *result, const json_t *stack, const char *report)
{
	json_t *related = json_object_get(result, "relatedLocations");
	json_t *stacks = json_object_get(result, "stacks");
	json_t *frames = json_array(), *best = location(stack_best_frame(stack), report);
	const json_t *frame;
	size_t i;

	json_object_set_new(best, "id", json_integer((json_int_t)json_array_size(related)));
	json_object_set_new(best, "message", message(describe_label, stack));
	json_array_append_new(related, best);
	json_array_foreach(json_object_get(stack, "frames"), i, frame) json_array_append_new(
		frames, json_pack("{so}", "location", location(frame, report)));
	/* The schema forbids two equal stacks. */
	json_array_append_new(stacks,
			      json_pack("{so so s{sO}}", "message", message(describe_label, stack),
					"frames", frames, "properties", "relatedLocation",
					json_object_get(best, "id")));
}

/* A report may have a rule that this version lacks. */
static json_t *rule_descriptor(const json_t *finding)
{
	const char *id = text_in(finding, "rule");
	enum rule rule = rule_find(id);
	const struct rule_page page = rule < RULE_COUNT ?
					      rule_pages[rule] :
					      (struct rule_page){ id, text_in(finding, "fix"), id };

	return json_pack("{ss s{ss} s{ss} s{ss+} s{ss}}", "id", id, "shortDescription", "text",
			 page.title, "fullDescription", "text", page.text, "help", "text",
			 "Fix: ", page.fix, "defaultConfiguration", "level",
			 text_in(finding, "severity"));
}

static json_int_t rule_index(json_t *rules, const json_t *finding)
{
	const json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
	{
		if (!strcmp(text_in(rule, "id"), text_in(finding, "rule")))
			return (json_int_t)i;
	}
	json_array_append_new(rules, rule_descriptor(finding));
	return (json_int_t)i;
}

static json_t *result_of(const json_t *finding, json_t *rules)
{
	const char *report = text_in(finding, "report");
	json_t *result = must_get(
		json_pack("{ss sI ss so sI s[o] s[] s[] s{sO}}", "ruleId", text_in(finding, "rule"),
			  "ruleIndex", rule_index(rules, finding), "level",
			  text_in(finding, "severity"), "message",
			  message(describe_result, finding), "occurrenceCount",
			  number_in(finding, "count"), "locations",
			  location(finding_best_frame(finding), report), "relatedLocations",
			  "stacks", "properties", "hosts", json_object_get(finding, "hosts")),
		"json_pack");
	const json_t *stack;
	size_t i;

	json_array_foreach(json_object_get(finding, "stacks"), i, stack)
	{
		if (stack_best_frame(stack))
			add_stack(result, stack, report);
	}
	return result;
}

/* GitHub would raise an alert for a suppressed finding as for any other, so they are left out. */
void write_sarif(const json_t *findings)
{
	json_t *rules = json_array(), *results = json_array(), *log;
	const json_t *finding;
	size_t i;

	json_array_foreach(findings, i, finding)
	{
		if (!is_suppressed(finding))
			json_array_append_new(results, result_of(finding, rules));
	}
	log = json_pack("{ss ss s[{s{s{ss ss so}} so}]}", "$schema", SCHEMA, "version", "2.1.0",
			"runs", "tool", "driver", "name", "Verbena", "version", VERBENA_VERSION,
			"rules", rules, "results", results);
	json_dumpf(must_get(log, "json_pack"), stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	putchar('\n');
	json_decref(log);
}
