/*
 * The memory of the rings between two processes. It is kept, with both their views, until each has
 * closed it or ended: through a stop of either, and through the other's exit.
 */
#pragma once

#include "agent/fabric/process.h"

int serve_rings(struct call *call);
int serve_rings_with_files(struct call *call);
int serve_rings_taken(struct call *call);
int serve_rings_closed(struct call *call);

/* Closes those of a process that has ended, and tells its peers. */
void rings_release(struct agent *agent, struct process *process);

/* @ended lists the restored processes that are no longer in the fabric. */
int rings_restore(struct agent *agent, const struct list *ended);
