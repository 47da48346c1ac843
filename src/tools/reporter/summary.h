/* A job's findings. Each is printed once, as it first happens, and counted in the summary. */
#pragma once

#include "control/protocol/job.h"

/* Returns the descriptor of the job's struct job_counts, or a negative errno. */
int summary_start(void);

/* Prints a new finding on @stderr_fd. Returns its place among the totals. */
uint32_t summary_add(const struct report *report, const struct job_request *request, int stderr_fd);

/* For an error that another reporter has printed. */
void summary_add_inner_error(void);

/* Prints what has happened since the last call, and returns how many errors there are in all. */
uint64_t summary_conclude(void);
