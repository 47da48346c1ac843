/*
 * A lease tells the agent, or a job's reporter, that some process may still need it.
 *
 * It is an attachment to a System V segment, because the kernel counts those, fork() copies them,
 * and neither closefrom() nor setuid() disturbs them. After an exec the library attaches again.
 */
#pragma once

#include "base/util.h"

/* An issuer waits this long after the last holder, which may be in the middle of an exec. */
#define LEASE_GRACE_MS 200

struct lease {
	uint64_t segment;
	uint64_t cookie; /* Its content: in another IPC namespace, the number is another's. */
};

/* For the issuer, which keeps it until it exits. On failure it is zeroed, and nobody holds it. */
int lease_issue(struct lease *lease);
bool lease_is_held(const struct lease *lease);

/* Holds @lease until this process exits or execs, if its issuer can be reached. */
int lease_take(const struct lease *lease);
