/* A program that sets up one of everything, connects it and uses it, in steps that may fail. */
#pragma once

#include "fabric.h"

struct step {
	const char *name;
	/* Returns 0 or an errno. */
	int (*take)(void);
	bool is_spared; /* It is the test's own work, and must not meet a shortage. */
};

extern const struct step errand_steps[];
extern const size_t errand_step_count;

/* Destroys whatever the steps have made, and asserts that this succeeds. */
void errand_undo(void);

/* The test's: a step has waited for a while, perhaps for work that the shortage holds up. */
void errand_stalls(void);
