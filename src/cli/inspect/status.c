/* `verbena status`: what is in a fabric, and what holds it up, as tables or as JSON. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/inspect/status/print.h"
#include "cli/options.h"

/* What has not moved for this long counts as held up. */
#define STILLNESS_NS (100 * NS_PER_MS)

static bool wants_json;
static struct printout printout;

/* Returns false after saying why. */
static bool find_problems(const struct snapshot *snapshot, const struct snapshot *earlier)
{
	struct diagnosis *diagnosis = &printout.diagnosis;
	size_t kept = 0;

	free(diagnosis->problems);
	printout.snapshot = snapshot;
	if (!diagnose(diagnosis, snapshot, earlier)) {
		log_error("no memory for the diagnosis");
		return false;
	}
	for (size_t i = 0; i < diagnosis->count; i++) {
		const struct process_status *process = diagnosis->problems[i].process->status;

		if (shows_process(&printout, process->host, process->pid))
			diagnosis->problems[kept++] = diagnosis->problems[i];
	}
	diagnosis->count = kept;
	return true;
}

static bool print(void)
{
	if (wants_json)
		return print_json(&printout);
	if (!print_tables(&printout)) {
		log_error("no memory for the table of QPs");
		return false;
	}
	return true;
}

static int show_status(const struct settings *settings, char **operands)
{
	struct snapshot *first = snapshot_take(settings), *second = NULL;
	bool is_good = first && find_problems(first, NULL);

	/* In a busy program, one look finds much that is about to change. */
	if (is_good && printout.diagnosis.count) {
		sys_sleep(STILLNESS_NS);
		second = snapshot_take(settings);
		is_good = second && find_problems(second, first);
	}
	printout.fabric = settings->fabric;
	is_good = is_good && print();
	free(printout.diagnosis.problems);
	snapshot_free(second);
	snapshot_free(first);
	return is_good ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const char *set_json(const char *value)
{
	wants_json = true;
	return NULL;
}

static const char *set_all(const char *value)
{
	printout.shows_all = true;
	return NULL;
}

static const char *set_host(const char *value)
{
	printout.host = value;
	return name_is_valid(value) ? NULL : "a host's name";
}

static const char *set_pid(const char *value)
{
	uint64_t pid;

	if (!parse_number(value, 1, INT32_MAX, &pid))
		return "a process id";
	printout.pid = (int32_t)pid;
	return NULL;
}

static const struct command_option options[] = {
	{ "json", 0, NULL, "print JSON, with every QP and more counters", set_json },
	{ "all", 'a', NULL, "give each QP and CQ a row, however many there are", set_all },
	{ "host", 0, "NAME", "show only this host", set_host },
	{ "pid", 0, "PID", "show only this process", set_pid },
	{ 0 },
};

const struct command status_command = {
	.name = "status",
	.summary = "show what is in a fabric, and why a program is stuck",
	.description =
		"Shows the hosts, the processes that have the device open, their QPs, CQs and\n"
		"listeners, and the traffic since the agent started. Then it says what is not moving,\n"
		"and why. It works on stopped processes too, and starts no agent.\n",
	.examples = "  verbena status\n"
		    "  verbena status --pid 4182 --all\n"
		    "  verbena status --json | jq -r '.problems[].text'\n",
	.settings = TAKES_FABRIC,
	.options = options,
	.run = show_status,
};
