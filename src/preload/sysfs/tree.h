/* Where the agent has written this host's files (agent/fabric/sysfs.h). */
#pragma once

/*
 * The tree's canonical path. The first call starts the agent if need be, and keeps it from leaving.
 * If the fabric is out of reach, says why and returns NULL. Takes no lock.
 */
const char *tree_obtain(void);

/* What that last returned, or NULL. Calls nothing. */
const char *tree_known(void);
