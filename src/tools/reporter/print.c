#include "tools/reporter/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sys.h"
#include "control/settings/settings.h"
#include "tools/common/rule_text.h"
#include "tools/common/text.h"

#define JSON_VERSION 1
/* In the text. A stack of the object's history needs less than that of the mistake. */
#define FIRST_STACK_PLACES 12
#define OTHER_STACK_PLACES 4
#define LISTED_HOSTS 8
#define SUPPRESSION_SIZE 1024

static const char *severity(const struct report *report)
{
	return report->is_error ? "error" : "warning";
}

static void put_place(FILE *out, const struct place *place)
{
	if (place->function) {
		text_put_plain(out, place->function);
		putc(' ', out);
	}
	text_put_plain(out, basename(place->file ? place->file : place->module));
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

/* The line that suppresses this finding: its rule, and the function or else the file that posted.
 */
static void compose_suppression(const struct finding *finding, char *line, size_t size)
{
	const struct place *place = finding->traces[0].places;
	bool has_place = finding->report.stack_count && finding->traces[0].count;
	const char *name = !has_place ? "" : place->function ?: basename(place->module);

	snprintf(line, size, "%s%s%s", rule_id(finding->report.rule), *name ? ":" : "", name);
	/* What would mean something else in a pattern, or in its file, matches anything. */
	for (char *at = line; *at; at++) {
		if (*at < ' ' || *at > '~' || strchr("*[\\#\"'", *at))
			*at = '*';
	}
}

static void put_finding(FILE *out, const struct finding *finding)
{
	const struct report *report = &finding->report;

	fprintf(out, "==%d== %s [%s] ", report->pid, severity(report), rule_id(report->rule));
	fprintf(out, "%s%s", report->call, *report->call ? ": " : "");
	text_put_plain(out, report->message);
	putc('\n', out);
	if (*finding->host && strcmp(finding->host, DEFAULT_NAME) != 0)
		fprintf(out, "  %-16s %s\n", "host", finding->host);
	if (*report->request)
		fprintf(out, "  %-16s %s\n", "request", report->request);
	for (uint32_t i = 0; i < report->stack_count; i++)
		put_trace(out, &finding->traces[i], report->pid,
			  i ? OTHER_STACK_PLACES : FIRST_STACK_PLACES);
	fprintf(out, "  fix: %s\n", rule_pages[report->rule].fix);
	if (report->may_be_meant) {
		char line[SUPPRESSION_SIZE];

		compose_suppression(finding, line, sizeof(line));
		fprintf(out, "  if it is meant, suppress it with: %s\n", line);
	}
}

/* Text that is gathered in memory. */
struct text {
	FILE *out;
	char *bytes;
	size_t size;
};

static bool text_open(struct text *text)
{
	*text = (struct text){ 0 };
	text->out = open_memstream(&text->bytes, &text->size);
	return text->out;
}

static void text_write(struct text *text, int fd)
{
	if (!fclose(text->out))
		sys_write(fd, text->bytes, text->size);
	free(text->bytes);
}

void print_finding(const struct finding *finding, int fd)
{
	struct text text;

	if (text_open(&text)) {
		put_finding(text.out, finding);
		text_write(&text, fd);
	}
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

static json_t *time_json(void)
{
	return json_integer((json_int_t)(clock_read_ns(CLOCK_REALTIME) / NS_PER_MS));
}

static json_t *finding_json(const struct finding *finding)
{
	const struct report *report = &finding->report;
	json_t *stacks = json_array();
	char suppression[SUPPRESSION_SIZE] = "";

	if (report->may_be_meant)
		compose_suppression(finding, suppression, sizeof(suppression));
	for (uint32_t i = 0; i < report->stack_count; i++)
		json_array_append_new(stacks, trace_json(&finding->traces[i]));
	return json_pack("{si ss ss ss si si so so so so so so ss so so}", "version", JSON_VERSION,
			 "type", "finding", "severity", severity(report), "rule",
			 rule_id(report->rule), "count", 1, "pid", report->pid, "time_ms",
			 time_json(), "call", text_or_null(report->call), "message",
			 text_or_null(report->message), "request", text_or_null(report->request),
			 "qp", number_or_null(report->qpn), "stacks", stacks, "fix",
			 rule_pages[report->rule].fix, "host", text_or_null(finding->host),
			 "suppression", text_or_null(suppression));
}

struct finding_digest finding_digest(const struct finding *finding)
{
	struct finding_digest digest = {
		.record = finding_json(finding),
		.hosts = json_array(),
		.suppression = finding->suppression,
	};
	struct text text;

	if (finding->report.stack_count && finding->traces[0].count && text_open(&text)) {
		put_place(text.out, &finding->traces[0].places[0]);
		fclose(text.out);
		digest.place = text.bytes;
	}
	return digest;
}

void digest_add_host(struct finding_digest *digest, const char *host)
{
	size_t place = 0;
	int order = 1;

	while (place < json_array_size(digest->hosts) &&
	       (order = strverscmp(host, json_string_value(json_array_get(digest->hosts, place)))) >
		       0)
		place++;
	if (order && *host)
		json_array_insert_new(digest->hosts, place, json_string(host));
}

static const char *total_type(const struct finding_digest *digest, uint64_t total)
{
	return digest->suppression ? "suppressed" : total > 1 ? "repeated" : "seen";
}

const json_t *digest_total_record(struct finding_digest *digest, uint64_t total)
{
	json_object_set_new(digest->record, "type", json_string(total_type(digest, total)));
	json_object_set_new(digest->record, "count", json_integer((json_int_t)total));
	json_object_set_new(digest->record, "time_ms", time_json());
	json_object_set(digest->record, "hosts", digest->hosts);
	return digest->record;
}

static void put_hosts(FILE *out, const json_t *hosts)
{
	size_t count = json_array_size(hosts);

	for (size_t i = 0; i < count && i < LISTED_HOSTS; i++)
		fprintf(out, "%s %s",
			i	   ? "" :
			count == 1 ? ", on host" :
				     ", on hosts",
			json_string_value(json_array_get(hosts, i)));
	if (count > LISTED_HOSTS)
		fprintf(out, " and %zu more", count - LISTED_HOSTS);
}

void print_total(const struct finding_digest *digest, uint64_t total)
{
	const json_t *record = digest->record;
	struct text text;

	if (!record || !text_open(&text))
		return;
	fprintf(text.out, "==%d== %s [%s] %" PRIu64 " time%s",
		(int)json_integer_value(json_object_get(record, "pid")), total_type(digest, total),
		json_string_value(json_object_get(record, "rule")), total,
		total == 1 ? "" : "s in all");
	if (digest->place)
		fprintf(text.out, " at %s", digest->place);
	put_hosts(text.out, digest->hosts);
	if (digest->suppression) {
		fprintf(text.out, ", by line %u: ", digest->suppression->line);
		text_put_plain(text.out, digest->suppression->pattern);
	} else {
		fprintf(text.out, " (%s)", json_string_value(json_object_get(record, "severity")));
	}
	putc('\n', text.out);
	text_write(&text, STDERR_FILENO);
}
