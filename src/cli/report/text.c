/* Findings for a person to read. */
#include "tools/common/text.h"
#include "cli/report/formats.h"
#include "cli/report/source.h"
#include "tools/common/die.h"

#define LABEL_WIDTH 16

static void put_member(FILE *out, const json_t *object, const char *key)
{
	text_put_plain(out, text_in(object, key));
}

void describe_mistake(FILE *out, const json_t *finding)
{
	put_member(out, finding, "call");
	if (*text_in(finding, "call") && *text_in(finding, "message"))
		fputs(": ", out);
	put_member(out, finding, "message");
}

void describe_extent(FILE *out, const json_t *finding)
{
	json_int_t count = number_in(finding, "count");
	const json_t *host;
	size_t i;

	fprintf(out, "%" JSON_INTEGER_FORMAT " time%s", count, count == 1 ? "" : "s");
	json_array_foreach(json_object_get(finding, "hosts"), i, host)
	{
		fputs(i ? ", " : " on ", out);
		text_put_plain(out, json_string_value(host));
	}
}

void describe_frame(FILE *out, const json_t *frame)
{
	struct source source;

	source_of(&source, frame);
	put_member(out, frame, "function");
	if (*text_in(frame, "function"))
		putc(' ', out);
	text_put_plain(out, *source.path ? source.path : basename(text_in(frame, "module")));
	if (*source.path)
		fprintf(out, ":%" JSON_INTEGER_FORMAT, number_in(frame, "line"));
	else
		fprintf(out, "+0x%llx", (unsigned long long)number_in(frame, "address"));
}

static void describe_stack(FILE *out, const json_t *stack, json_int_t pid)
{
	int width = (int)min_u64(strlen(text_in(stack, "label")) + strlen(" at"), LABEL_WIDTH);
	const json_t *frame;
	size_t i;

	json_array_foreach(json_object_get(stack, "frames"), i, frame)
	{
		fputs("  ", out);
		if (!i) {
			put_member(out, stack, "label");
			fputs(" at", out);
		}
		fprintf(out, "%*s ", LABEL_WIDTH - (i ? 0 : width), "");
		describe_frame(out, frame);
		if (!i && number_in(stack, "pid") != pid)
			fputs(", in the peer", out);
		putc('\n', out);
	}
}

void describe_finding(FILE *out, const json_t *finding)
{
	const json_t *stack;
	size_t i;

	fprintf(out, "%s [", is_suppressed(finding) ? "suppressed" : text_in(finding, "severity"));
	put_member(out, finding, "rule");
	fputs("] ", out);
	describe_mistake(out, finding);
	fprintf(out, "\n  %-*s ", LABEL_WIDTH, "seen");
	describe_extent(out, finding);
	if (*text_in(finding, "request")) {
		fprintf(out, "\n  %-*s ", LABEL_WIDTH, "request");
		put_member(out, finding, "request");
	}
	putc('\n', out);
	json_array_foreach(json_object_get(finding, "stacks"), i, stack)
		describe_stack(out, stack, number_in(finding, "pid"));
	if (*text_in(finding, "fix")) {
		fputs("  fix: ", out);
		put_member(out, finding, "fix");
		putc('\n', out);
	}
}

char *description(describer *describe, const json_t *object)
{
	char *text = NULL;
	size_t size;
	FILE *out = must_get(open_memstream(&text, &size), "open_memstream");

	describe(out, object);
	must(fclose(out), "open_memstream");
	return text;
}

void write_text(const json_t *findings)
{
	size_t errors = 0, suppressed = 0, warnings, i;
	const json_t *finding;

	json_array_foreach(findings, i, finding)
	{
		describe_finding(stdout, finding);
		putchar('\n');
		errors += is_error(finding);
		suppressed += is_suppressed(finding);
	}
	warnings = json_array_size(findings) - errors - suppressed;
	printf("%zu error%s, %zu warning%s, %zu suppressed\n", errors, errors == 1 ? "" : "s",
	       warnings, warnings == 1 ? "" : "s", suppressed);
}
