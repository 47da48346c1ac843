/* One run of the command, under the checker, in a fabric and a process group of its own. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "cli/explore/plan.h"

struct trial {
	const struct planned_fault *fault; /* NULL for the run that learns the calls. */
	unsigned int number;
	pid_t pid; /* 0 unless it is running. */
	uint64_t deadline_ns;

	/* Its outcome. */
	int status; /* As from wait(). */
	bool has_hung;
	json_t *findings; /* An array of its report's records. */
};

/* Makes the directory for the trials' files. Prints the cause of a failure, as the next does. */
int trials_prepare(void);
void trials_clean_up(void);

int trial_start(struct trial *trial, char **command, uint64_t deadline_ns);

/* If the command has ended or is overdue, ends all that it has started, and returns true. */
bool trial_finish(struct trial *trial, uint64_t now_ns);

/* @kind is "log" for the command's output, or "calls" for the first run's call log. */
const char *trial_file(const struct trial *trial, const char *kind);

/* The finding that shows where its fault has struck, or NULL. */
json_t *trial_injection(const struct trial *trial);

/* The signal that has killed the command, or one of its processes as a shell tells it, or 0. */
int trial_signal(const struct trial *trial);

const char *record_text(const json_t *record, const char *field);
