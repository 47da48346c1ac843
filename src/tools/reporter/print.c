#include "tools/reporter/print.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sys.h"
#include "tools/common/rule_text.h"

#define JSON_VERSION 1
/* In the text. A stack of the object's history needs less than that of the mistake. */
#define FIRST_STACK_PLACES 12
#define OTHER_STACK_PLACES 4

static const char *severity(const struct report *report)
{
	return report->is_error ? "error" : "warning";
}

/* Names come from the user's files, and must not steer a terminal. */
static void put_plain(FILE *out, const char *text)
{
	for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
		bool is_c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;

		at += is_c1;
		putc(is_c1 || *at < ' ' || *at == 0x7f ? '?' : *at, out);
	}
}

static void put_place(FILE *out, const struct place *place)
{
	if (place->function) {
		put_plain(out, place->function);
		putc(' ', out);
	}
	put_plain(out, basename(place->file ? place->file : place->module));
	if (place->file)
		fprintf(out, ":%d", place->line);
	else
		fprintf(out, "+0x%" PRIx64, place->address);
}

static void put_trace(FILE *out, const struct trace *trace, int32_t pid, size_t limit)
{
	char label[sizeof(trace->stack->label) + 4];

	snprintf(label, sizeof(label), "%s at", trace->stack->label);
	for (size_t i = 0; i < trace->count && i < limit; i++) {
		fprintf(out, "  %-16s ", i ? "" : label);
		put_place(out, &trace->places[i]);
		if (!i && trace->stack->pid != pid)
			fprintf(out, ", in the peer (pid %d)", trace->stack->pid);
		putc('\n', out);
	}
}

static void put_finding(FILE *out, const struct finding *finding)
{
	const struct report *report = &finding->report;

	fprintf(out, "%s%s", report->call, *report->call ? ": " : "");
	put_plain(out, report->message);
	putc('\n', out);
	if (*report->request)
		fprintf(out, "  %-16s %s\n", "request", report->request);
	for (uint32_t i = 0; i < report->stack_count; i++)
		put_trace(out, &finding->traces[i], report->pid,
			  i ? OTHER_STACK_PLACES : FIRST_STACK_PLACES);
	fprintf(out, "  fix: %s\n", rule_pages[report->rule].fix);
}

static void put_total(FILE *out, const struct finding *finding)
{
	uint64_t total = finding->report.total;

	fprintf(out, "%" PRIu64 " time%s", total, total == 1 ? "" : "s in all");
	if (finding->report.stack_count && finding->traces[0].count) {
		fputs(" at ", out);
		put_place(out, &finding->traces[0].places[0]);
	}
	if (finding->suppression) {
		fprintf(out, ", by line %u: ", finding->suppression->line);
		put_plain(out, finding->suppression->pattern);
	}
	putc('\n', out);
}

void print_text(const struct finding *finding)
{
	const struct report *report = &finding->report;
	const char *kind = finding->suppression ? "suppressed" : "repeated";
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return;
	fprintf(out, "==%d== %s [%s] ", report->pid, report->total ? kind : severity(report),
		rule_id(report->rule));
	(report->total ? put_total : put_finding)(out, finding);
	if (!fclose(out))
		sys_write(STDERR_FILENO, text, size);
	free(text);
}

/* A path need not be UTF-8, as JSON must. */
static json_t *text_or_null(const char *text)
{
	json_t *string;
	char *copy;

	if (!text || !*text)
		return json_null();
	string = json_string(text);
	copy = string ? NULL : strdup(text);
	for (char *at = copy; at && *at; at++)
		*at = (char)(*at & 0x80 ? '?' : *at);
	if (copy)
		string = json_string(copy);
	free(copy);
	return string;
}

static json_t *number_or_null(json_int_t number)
{
	return number ? json_integer(number) : json_null();
}

static json_t *trace_json(const struct trace *trace)
{
	json_t *frames = json_array();

	for (const struct place *at = trace->places; at < trace->places + trace->count; at++)
		json_array_append_new(frames, json_pack("{so so so so sI}", "function",
							text_or_null(at->function), "file",
							text_or_null(at->file), "line",
							number_or_null(at->line), "module",
							text_or_null(at->module), "address",
							(json_int_t)at->address));
	return json_pack("{so si so}", "label", text_or_null(trace->stack->label), "pid",
			 trace->stack->pid, "frames", frames);
}

static json_t *finding_json(const struct finding *finding)
{
	const struct report *report = &finding->report;
	const char *total_type = finding->suppression ? "suppressed" : "repeated";
	json_t *stacks = json_array();

	for (uint32_t i = 0; i < report->stack_count; i++)
		json_array_append_new(stacks, trace_json(&finding->traces[i]));
	return json_pack(
		"{si ss ss ss sI si sI so so so so so ss}", "version", JSON_VERSION, "type",
		report->total ? total_type : "finding", "severity", severity(report), "rule",
		rule_id(report->rule), "count", (json_int_t)max_u64(report->total, 1), "pid",
		report->pid, "time_ms", (json_int_t)(clock_read_ns(CLOCK_REALTIME) / NS_PER_MS),
		"call", text_or_null(report->call), "message", text_or_null(report->message),
		"request", text_or_null(report->request), "qp", number_or_null(report->qpn),
		"stacks", stacks, "fix", rule_pages[report->rule].fix);
}

void print_json(const struct finding *finding, const char *path)
{
	json_t *object = finding_json(finding);
	char *line = json_dumps(object, JSON_COMPACT | JSON_ENSURE_ASCII);
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
	size_t size = line ? strlen(line) + 1 : 0;

	if (line)
		line[size - 1] = '\n';
	if (fd < 0 || !line || write(fd, line, size) != (ssize_t)size)
		log_error("cannot write the report to %.500s: %s", path, strerror(errno));
	sys_close(fd);
	free(line);
	json_decref(object);
}
