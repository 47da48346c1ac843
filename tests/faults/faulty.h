/* Endpoints under --fault, beside a test that is not. */
#pragma once

#include "harness.h"

/* Opens an endpoint in a child, which has @spec as its --fault and @seed as its --seed. */
static inline struct endpoint *open_with_faults(const char *spec, const char *seed,
						const struct config *config)
{
	struct endpoint *e;

	setenv("VERBENA_FAULT", spec, 1);
	setenv("VERBENA_SEED", seed, 1);
	e = endpoint_open(config, true);
	unsetenv("VERBENA_FAULT");
	return e;
}

static inline const char *test_seed(void)
{
	const char *seed = getenv("VERBENA_TEST_SEED");

	return seed ? seed : "1";
}

#define open_faulty(spec, ...) open_with_faults(spec, test_seed(), CONFIG(__VA_ARGS__))

/* Returns such an endpoint, connected to a sound one in this process. */
#define open_faulty_pair(spec, ...) \
	connect_pair(open_faulty(spec, __VA_ARGS__), open_local(__VA_ARGS__))
