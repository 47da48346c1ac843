/* The two forms of `verbena status`. */
#pragma once

#include <string.h>

#include "cli/inspect/status/diagnosis.h"

struct printout {
	const char *fabric;
	const struct snapshot *snapshot;
	struct diagnosis diagnosis;

	const char *host; /* If not NULL, only this one. */
	int32_t pid; /* If not 0, only this process. */
	bool shows_all; /* The tables fold nothing, and leave nothing out. */
};

/* Both return false if memory is short. The first says so. */
bool print_json(const struct printout *printout);
bool print_tables(const struct printout *printout);

static inline bool shows_host(const struct printout *printout, uint32_t host)
{
	return !printout->host ||
	       !strcmp(printout->host, printout->snapshot->status->hosts[host].spec.name);
}

static inline bool shows_process(const struct printout *printout, uint32_t host, int32_t pid)
{
	return shows_host(printout, host) && (!printout->pid || printout->pid == pid);
}

static inline const char *host_name(const struct printout *printout, uint32_t host)
{
	return printout->snapshot->status->hosts[host].spec.name;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): @process is a declarator. */

#define for_each_shown_process(process, printout)                                      \
	for (const struct process_snapshot *process = (printout)->snapshot->processes; \
	     process->status; process++)                                               \
		if (shows_process(printout, process->status->host, process->status->pid))

/* NOLINTEND(bugprone-macro-parentheses) */
