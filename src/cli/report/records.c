#include "cli/report/records.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "tools/common/die.h"
#include "tools/common/text.h"

#define VERSION 1
#define MAX_FILE_MIB 256
/* How the checker starts each record. */
#define RECORD_START "{\"version\""

struct reader {
	struct findings *findings;
	const char *path;
	const char *at, *end;
	unsigned int line;
	size_t records;
	unsigned int first_skipped_line;
};

void findings_init(struct findings *findings)
{
	*findings = (struct findings){ json_array(), json_object(), json_object() };
}

/* QP numbers, keys and addresses differ from one process to the next. */
static void drop_hexadecimal(char *text)
{
	while ((text = strstr(text, "0x"))) {
		const char *rest = text + 2 + strspn(text + 2, "0123456789abcdef");

		text += 2;
		memmove(text, rest, strlen(rest) + 1);
	}
}

/* The caller frees it. */
static char *key_of(const json_t *record, const char *qualifier)
{
	const json_t *stack = json_array_get(json_object_get(record, "stacks"), 0);
	json_t *parts = json_pack("[sssO?]", qualifier, text_in(record, "rule"),
				  text_in(record, "message"), json_object_get(stack, "frames"));
	char *key = must_get(json_dumps(parts, JSON_COMPACT | JSON_SORT_KEYS), "json_dumps");

	json_decref(parts);
	return key;
}

static void add_host(json_t *finding, json_t *host)
{
	json_t *hosts = json_object_get(finding, "hosts"), *known;
	size_t i;

	json_array_foreach(hosts, i, known)
	{
		if (json_equal(known, host))
			return;
	}
	if (json_is_string(host))
		json_array_append(hosts, host);
}

static json_t *obtain_finding(const struct reader *reader, json_t *record)
{
	const char *type = strcmp(text_in(record, "type"), "suppressed") ? "finding" : "suppressed";
	char *key = key_of(record, type);
	json_t *finding;

	drop_hexadecimal(key);
	finding = json_object_get(reader->findings->by_content, key);
	if (!finding) {
		finding = must_get(json_copy(record), "json_copy");
		json_object_update_new(finding,
				       json_pack("{ss si s[]}", "type", type, "count", 0, "hosts"));
		json_object_set_new(finding, "report", json_string(reader->path));
		json_array_append_new(reader->findings->list, finding);
		json_object_set(reader->findings->by_content, key, finding);
	}
	free(key);
	return finding;
}

/* A "repeated" record has the whole count of its process or job, in place of the earlier one. */
static void merge(const struct reader *reader, json_t *record)
{
	json_t *by_origin = reader->findings->by_origin, *finding = obtain_finding(reader, record);
	json_int_t count =
		(json_int_t)min_u64(max_u64(number_in(record, "count"), 1), UINT64_C(1) << 48);
	json_int_t total = number_in(finding, "count") + count;
	const char *type = text_in(record, "type");
	json_t *host;
	char pid[32], *origin;
	size_t i;

	snprintf(pid, sizeof(pid), "%" JSON_INTEGER_FORMAT, number_in(record, "pid"));
	origin = key_of(record, pid);
	if (!strcmp(type, "repeated"))
		total -= number_in(by_origin, origin);
	if (strcmp(type, "suppressed") != 0)
		json_object_set_new(by_origin, origin, json_integer(count));
	free(origin);
	json_integer_set(json_object_get(finding, "count"), total);
	add_host(finding, json_object_get(record, "host"));
	json_array_foreach(json_object_get(record, "hosts"), i, host) add_host(finding, host);
}

static bool is_one_of(const char *text, const char *const *choices)
{
	while (*choices && strcmp(text, *choices) != 0)
		choices++;
	return *choices;
}

static int refuse(const struct reader *reader, const char *reason)
{
	log_error("%.500s, line %u: %s", reader->path, reader->line, reason);
	return -EINVAL;
}

static int take_record(struct reader *reader, json_t *record)
{
	static const char *const types[] = { "finding", "repeated", "suppressed", NULL };
	static const char *const severities[] = { "error", "warning", NULL };

	if (number_in(record, "version") > VERSION)
		return refuse(reader,
			      "this record has a version above 1, and needs a later Verbena");
	if (number_in(record, "version") != VERSION || !*text_in(record, "rule") ||
	    !is_one_of(text_in(record, "type"), types) ||
	    !is_one_of(text_in(record, "severity"), severities))
		return refuse(reader, "this is no record of --report, which has a version, a type, "
				      "a severity and a rule");
	merge(reader, record);
	reader->records++;
	return 0;
}

/* An array is what `jq -s` makes of a report. */
static int take_value(struct reader *reader, json_t *value)
{
	int error = json_is_array(value) ? 0 : take_record(reader, value);

	for (size_t i = 0; !error && i < json_array_size(value); i++)
		error = take_record(reader, json_array_get(value, i));
	return error;
}

static void advance(struct reader *reader, size_t length)
{
	for (; length; length--, reader->at++)
		reader->line +=
			*reader->at == '\n' || (*reader->at == '\r' && reader->at[1] != '\n');
}

/* Whether nothing is wrong with the @length bytes at @text but that they end. */
static bool is_cut_short(const char *text, size_t length, json_error_t *fault)
{
	json_decref(json_loadb(text, length, 0, fault));
	return *text == '{' && (json_error_code(fault) == json_error_premature_end_of_input ||
				((size_t)fault->position >= length && text[length - 1] != '}'));
}

/*
 * Two things are passed over: what stands above the first record, such as a prompt, and a record
 * whose writer was killed. The next writer may have gone on in the same line.
 */
static int skip_damage(struct reader *reader)
{
	size_t length = strcspn(reader->at, "\r\n");
	const char *next = memmem(reader->at + 1, length - 1, RECORD_START, strlen(RECORD_START));
	json_error_t fault;
	bool is_torn;

	if (next)
		length = (size_t)(next - reader->at);
	is_torn = is_cut_short(reader->at, length, &fault);
	if (!is_torn && (reader->records || *reader->at == '{')) {
		log_error("%.500s, line %u: this is no record of --report: %s", reader->path,
			  reader->line, fault.text);
		return -EINVAL;
	}
	if (is_torn)
		log_error("note: %.500s, line %u: this record is cut short, and is left out",
			  reader->path, reader->line);
	if (!reader->first_skipped_line)
		reader->first_skipped_line = reader->line;
	advance(reader, length);
	return 0;
}

static int parse(struct reader *reader)
{
	int error = 0;

	while (advance(reader, strspn(reader->at, " \t\r\n")), !error && *reader->at) {
		json_error_t fault;
		json_t *value = json_loadb(reader->at, (size_t)(reader->end - reader->at),
					   JSON_DISABLE_EOF_CHECK, &fault);

		error = value ? take_value(reader, value) : skip_damage(reader);
		if (value)
			advance(reader, (size_t)fault.position);
		json_decref(value);
	}
	/* Only an empty file says that nothing was found. */
	if (error || reader->records || !reader->first_skipped_line)
		return error;
	reader->line = reader->first_skipped_line;
	return refuse(reader, "this is no record of --report, and the file has none");
}

/* Returns the text with a NUL after it, or NULL. The file may be a pipe. */
static char *read_text(const char *path, size_t *size)
{
	const size_t limit = (size_t)MAX_FILE_MIB << 20;
	FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;
	char *text = must_get(malloc(limit + 1), "malloc"); /* Untouched pages cost nothing. */
	bool has_failed;

	*size = file ? fread(text, 1, limit + 1, file) : 0;
	has_failed = !file || ferror(file);
	if (has_failed)
		log_error("cannot read %.500s: %s", path, strerror(errno));
	else if (*size > limit)
		log_error("cannot read %.500s: it is larger than %d MiB", path, MAX_FILE_MIB);
	if (file && file != stdin)
		fclose(file);
	if (has_failed || *size > limit) {
		free(text);
		return NULL;
	}
	text[*size] = '\0';
	return text;
}

int findings_read(struct findings *findings, const char *path)
{
	size_t size;
	char *text = read_text(path, &size);
	struct reader reader = { .findings = findings, .path = path, .at = text, .line = 1 };
	int error = -EINVAL;

	if (text && text_make_plain(text, size)) {
		reader.end = text + strlen(text);
		error = parse(&reader);
	} else if (text) {
		log_error("%.500s is no text, and so no file of --report", path);
	}
	json_object_clear(findings->by_origin);
	free(text);
	return error;
}
