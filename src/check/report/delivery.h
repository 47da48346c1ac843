/*
 * Takes findings to the reporter of the process's job. A process with no job, as under
 * `verbena env`, starts one of its own for its first finding.
 */
#pragma once

#include <stdatomic.h>

#include "control/shared/report.h"

void delivery_start(void);
/* The program has redirected its stderr. Safe in a signal handler, and without the checker. */
void delivery_follow_stderr(void);

/*
 * Returns once the finding is printed, with where to count its repeats, or NULL. One thread at a
 * time may call it.
 */
_Atomic uint64_t *delivery_send(const struct report *report, uint64_t site);

/* Makes the job fail for an error that its reporter will never see. Safe under any lock. */
void delivery_count_unreported_error(void);

/* Whether this process's exit ends a job. */
bool delivery_ends_job(void);
/* If so, this has its summary printed. */
void delivery_conclude(void);

void delivery_reset_in_child(void);
