/* What has gone wrong in trials: crashes, hangs and errors of the checker. Each is told once. */
#pragma once

#include "cli/explore/trial.h"

/* Errors that the command has without any fault are no failures. */
void failures_ignore(const struct trial *first);

bool failures_has_new(const struct trial *trial);

/* Prints the trial's new failures, and adds them to the report. Returns how many there are. */
unsigned int failures_tell(const struct trial *trial, char **command);

/* The end of what the command has printed. */
void print_output(const struct trial *trial);
