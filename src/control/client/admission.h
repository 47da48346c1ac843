/*
 * What `verbena run` gets from the agent for all that it starts: the lease that keeps the agent,
 * and a way in for those of root's processes that become another user, as daemons do.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "control/protocol/lease.h"
#include "control/settings/settings.h"

#define ENV_ADMISSION "VERBENA_ADMISSION"

struct admission {
	struct lease lease;
	uint64_t address; /* Of an abstract socket. 0 unless the agent is root's. */
	uint64_t secret; /* A client's first packet there. The agent's protocol follows. */
	uint64_t fabric; /* A hash of the settings that name it. */
};

/* All zeroes if this process was started with none. */
const struct admission *admission_inherited(void);

/* Hands @admission, which is from the agent that @settings name, down to child processes. */
void admission_export(struct admission *admission, const struct settings *settings);

/* Whether this process has left root, and has an admission to root's fabric of these @settings. */
bool admission_applies(const struct settings *settings);

/* Connects @socket by the inherited admission. */
int admission_connect(int socket);

socklen_t admission_address(struct sockaddr_un *address, const struct admission *admission);
