/*
 * Waits that nothing is going to end. They are measured in looks, not in time, so a process that
 * has been stopped in a debugger has not waited. All under the engine's lock.
 */
#pragma once

#include "device/inspect/inspect.h"

void hangs_look(void);
void hangs_request_deferred(struct object *qp);
