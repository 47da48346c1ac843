/*
 * Runs a job. All that its processes will need is started first, since they may be unable to: the
 * fabric's agent and, for the checker or a verdict, a reporter.
 */
#pragma once

#include "cli/cli.h"

/* For a command's table of options. */
#define VERDICT_OPTIONS                                                                     \
	{ .name = "error-exitcode",                                                         \
	  .value = "N",                                                                     \
	  .help = "exit with N if the checker finds an error",                              \
	  .set = verdict_set_error_status },                                                \
	{                                                                                   \
		.name = "require-traffic", .help = "exit with 1 if no RDMA data has moved", \
		.set = verdict_require_traffic                                              \
	}

const char *verdict_set_error_status(const char *value);
const char *verdict_require_traffic(const char *value);

/* Whether one of those options was given. */
bool verdict_is_wanted(void);

/* Execs the job's command, or returns an exit status. */
typedef int job_body(const struct settings *settings, void *argument);

/* Runs @body in this process, which can then give no verdict. */
int become_job(const struct settings *settings, job_body *body, void *argument);

/*
 * Runs @body in a child, passes signals on to it, and has the job's summary printed. Returns the
 * status that a verdict calls for, and otherwise ends as the child did.
 */
int supervise_job(const struct settings *settings, job_body *body, void *argument);
