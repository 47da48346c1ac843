/*
 * An agent inherits the limits of whoever starts it, and cannot raise the hard ones. So a client
 * with wider limits starts another, which takes the fabric over.
 */
#pragma once

#include "base/util.h"

struct agent_limits {
	uint32_t rank; /* Higher for limits under which an agent can serve more processes. */
	uint32_t seccomp_filters;
};

/* Of an agent that this process would start. */
struct agent_limits own_limits(void);
uint32_t own_limits_rank(void);

/* A filter that an agent did not have is the program's own, and may kill it for a fork or exec. */
bool may_start_agent(uint32_t agents_seccomp_filters);

/* Raises each soft limit that could stop an agent to the hard one. */
void raise_own_limits(void);
