/* An Ethernet port's table of GIDs, which lies in the directory. */
#pragma once

#include "agent/fabric/host.h"

/* Fills the table as the port's spec says, and tells nobody. */
void gids_reset(struct agent *agent, const struct host *host);

/* The Ethernet port with @gid in its table as RoCE v2, or NULL. */
struct host *gids_find_port(const struct agent *agent, const struct in6_addr *gid);
