/* What every unit test includes: cmocka, and a seeded source of random numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/random.h"

/* Returns $VERBENA_TEST_SEED, or 1, and prints it. */
static inline uint64_t unit_seed(void)
{
	const char *text = getenv("VERBENA_TEST_SEED");
	unsigned long long seed = text ? strtoull(text, NULL, 0) : 1;

	printf("# seed %llu\n", seed);
	return seed;
}
