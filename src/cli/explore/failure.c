#include "cli/explore/failure.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "cli/options.h"
#include "tools/common/report_file.h"

#define SHOWN_FRAMES 5
#define SHOWN_LINES 3
#define KEY_SIZE sizeof("0123456789abcdef")

static json_t *known; /* An object, as a set of keys. */

static const json_t *frames_of(const json_t *record)
{
	return json_object_get(json_array_get(json_object_get(record, "stacks"), 0), "frames");
}

static bool is_error(const json_t *record)
{
	return !strcmp(record_text(record, "type"), "finding") &&
	       !strcmp(record_text(record, "severity"), "error");
}

static uint64_t hash_error(const json_t *record)
{
	uint64_t hash = hash_string(record_text(record, "rule"));
	const json_t *frame;
	size_t i;

	json_array_foreach(frames_of(record), i, frame) hash =
		hash_u64(hash + hash_string(record_text(frame, "module")) +
			 (uint64_t)json_integer_value(json_object_get(frame, "address")));
	return hash;
}

/* Returns 0 if it has neither crashed nor hung. */
static uint64_t hash_ending(const struct trial *trial)
{
	int number = trial_signal(trial);

	return number || trial->has_hung ? hash_u64(trial->fault->site + (uint64_t)number) | 1 : 0;
}

static bool is_new(uint64_t hash, bool remembers)
{
	char key[KEY_SIZE];

	snprintf(key, sizeof(key), "%" PRIx64, hash);
	if (!hash || json_object_get(known, key))
		return false;
	if (remembers)
		json_object_set_new(known, key, json_null());
	return true;
}

void failures_ignore(const struct trial *first)
{
	const json_t *record;
	size_t i;

	known = json_object();
	json_array_foreach(first->findings, i, record)
	{
		if (is_error(record))
			is_new(hash_error(record), true);
	}
}

bool failures_has_new(const struct trial *trial)
{
	const json_t *record;
	size_t i;

	json_array_foreach(trial->findings, i, record)
	{
		if (is_error(record) && is_new(hash_error(record), false))
			return true;
	}
	return is_new(hash_ending(trial), false);
}

/* The program's words must not steer a terminal. */
PRINTF_LIKE(2, 3) static void print_line(const char *label, const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0)
		return;
	for (char *at = text; *at; at++)
		*at = iscntrl((unsigned char)*at) ? '?' : *at;
	printf("  %-11s %s\n", label, text);
	free(text);
}

static void print_stack(const char *label, const json_t *record)
{
	const json_t *frames = frames_of(record);

	for (size_t i = 0; i < json_array_size(frames) && i < SHOWN_FRAMES; i++, label = "") {
		const json_t *frame = json_array_get(frames, i);
		const char *function = record_text(frame, "function");
		const char *file = record_text(frame, "file");

		if (*file)
			print_line(label, "%s %s:%lld", function, basename(file),
				   json_integer_value(json_object_get(frame, "line")));
		else
			print_line(label, "%s%s%s+0x%llx", function, *function ? " " : "",
				   basename(record_text(frame, "module")),
				   json_integer_value(json_object_get(frame, "address")));
	}
}

/* The checker's own lines are left out: they start with "==", a space or our name. */
void print_output(const struct trial *trial)
{
	FILE *file = fopen(trial_file(trial, "log"), "re");
	char lines[SHOWN_LINES][200], *line = NULL;
	size_t count = 0, size = 0;
	const char *label = "output";

	while (file && getline(&line, &size, file) > 0) {
		line[strcspn(line, "\n")] = '\0';
		if (*line && strncmp(line, "==", 2) != 0 && strncmp(line, "  ", 2) != 0 &&
		    (!trial->fault || strncmp(line, "verbena: ", strlen("verbena: ")) != 0))
			snprintf(lines[count++ % SHOWN_LINES], sizeof(lines[0]), "%s", line);
	}
	for (size_t i = count - min_u64(count, SHOWN_LINES); i < count; i++, label = "")
		print_line(label, "%s", lines[i % SHOWN_LINES]);
	free(line);
	if (file)
		fclose(file);
}

/* Quotes it for a shell, if need be. Only $'...' can show a control character as text. */
static void print_word(const char *word)
{
	bool is_plain = *word, has_control = false;

	for (const unsigned char *at = (const unsigned char *)word; *at; at++) {
		is_plain &= isalnum(*at) || strchr("@%+=:,./_-", *at);
		has_control |= iscntrl(*at) != 0;
	}
	fputs(is_plain ? " " : has_control ? " $'" : " '", stdout);
	for (const unsigned char *at = (const unsigned char *)word; *at; at++) {
		if (has_control && (iscntrl(*at) || *at == '\'' || *at == '\\'))
			printf("\\%03o", *at);
		else if (*at == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*at);
	}
	fputs(is_plain ? "" : "'", stdout);
}

static void print_repetition(const struct planned_fault *fault, char **command)
{
	struct option_list list = options_of(&run_command);
	const char *check = setting_text(ENV_CHECK) ?: "";

	printf("  %-11s verbena run --check", "repeat");
	if (!strcmp(check, "pedantic") || !strcmp(check, "races"))
		printf("=%s", check);
	for (size_t i = 0; list.at[i]; i++) {
		const char *variable = option_variable(list.at[i]);
		const char *value = variable ? setting_text(variable) : NULL;

		if (value && !strstr(ENV_CHECK ENV_FABRIC ENV_REPORT ENV_PCAP, variable)) {
			printf(" --%s", list.at[i]->name);
			print_word(value);
		}
	}
	printf(" --fault %s", fault->spec);
	if (fault->seed)
		printf(" --seed %u", fault->seed);
	fputs(" --", stdout);
	while (*command)
		print_word(*command++);
	fputs("\n\n", stdout);
}

static void add_to_report(json_t *record, const struct trial *trial)
{
	json_object_set_new(record, "fault", json_string(trial->fault->spec));
	report_file_append(record);
}

/* The record is that of the fault's own finding, as an error. `lazy` leaves none to start from. */
static void tell_ending(const struct trial *trial)
{
	json_t *record = json_deep_copy(trial_injection(trial));
	char message[LOG_LINE_MAX] = "the command ";
	int number = trial_signal(trial);

	if (number)
		append_text(message, sizeof(message), "dies of SIG%s",
			    sigabbrev_np(number) ?: "RT");
	else
		append_text(message, sizeof(message), "does not end");
	append_text(message, sizeof(message), " after %s", trial->fault->spec);
	printf("%s: %s\n", number ? "crash" : "hang", message);
	if (!record)
		record = json_pack("{si ss ss si si sI sn sn sn s[] sn}", "version", 1, "type", "",
				   "rule", rule_id(RULE_INJECTED), "count", 1, "pid", 0, "time_ms",
				   (json_int_t)(clock_read_ns(CLOCK_REALTIME) / NS_PER_MS), "call",
				   "request", "qp", "stacks", "host");
	json_object_update_new(record, json_pack("{ss ss ss ss}", "type", "finding", "severity",
						 "error", "message", message, "fix",
						 "handle this failure, or exit with a message"));
	add_to_report(record, trial);
	json_decref(record);
}

unsigned int failures_tell(const struct trial *trial, char **command)
{
	unsigned int count = is_new(hash_ending(trial), true);
	json_t *record;
	size_t i;

	if (count)
		tell_ending(trial);
	json_array_foreach(trial->findings, i, record)
	{
		if (!is_error(record) || !is_new(hash_error(record), true))
			continue;
		count++;
		printf("error [%s] after %s\n", record_text(record, "rule"), trial->fault->spec);
		print_line("cause", "%s%s%s", record_text(record, "call"),
			   *record_text(record, "call") ? ": " : "",
			   record_text(record, "message"));
		print_stack("made at", record);
		add_to_report(record, trial);
	}
	if (count) {
		print_stack("injected at", trial_injection(trial));
		print_output(trial);
		print_repetition(trial->fault, command);
		fflush(stdout);
	}
	return count;
}
