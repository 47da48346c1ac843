/*
 * Introduces two processes. The memory of their link and the other's view are kept for each
 * until it has mapped them: through a stop, a lack of descriptors, or the other's
 * exit.
 */
#pragma once

#include "agent/fabric/process.h"

int serve_link(struct call *call);
int serve_link_taken(struct call *call);

void ring_setups_release(struct process *process);
