/* What a test shares with scarcity.c, which is preloaded into it and into its agent. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

/* Names a file that holds a struct scarcity. */
#define SCARCITY_FILE "VERBENA_TEST_SCARCITY"

struct scarcity {
	_Atomic pid_t agent;
	_Atomic long agent_blocks; /* How many it has from malloc() and mmap(). */

	/* Verbena's code in this process gets `allowance` more allocations, and then none. */
	_Atomic pid_t victim;
	_Atomic long allowance;
};
