/* The faults to try, from the calls that a command makes when nothing goes wrong. */
#pragma once

#include "control/settings/injection.h"

#define MAX_FAULTS 10000

struct planned_fault {
	char spec[80]; /* For --fault. */
	unsigned int seed; /* For --seed, or 0. */
	uint64_t site; /* The same for faults at the same place in the program. */
};

struct plan {
	struct planned_fault faults[MAX_FAULTS];
	size_t count;
	size_t left_out;
};

/* Reads the file that ENV_CALL_LOG named. The plan is empty if that has no call. */
void plan_make(struct plan *plan, const char *call_log);
