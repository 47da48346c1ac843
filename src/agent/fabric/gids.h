/* An Ethernet port's table of GIDs, which lies in the directory. */
#pragma once

#include "agent/fabric/host.h"

/* The table that the port's spec gives it. */
void gids_make_usual(const struct host *host, struct port_gid gids[MAX_GIDS]);
bool gids_are_usual(const struct agent *agent, const struct host *host);

/* Fills the table as the port's spec says, and tells nobody. */
void gids_reset(struct agent *agent, const struct host *host);

/* The Ethernet port with @gid in its table, or NULL. */
struct host *gids_find_port(const struct agent *agent, const struct in6_addr *gid);
