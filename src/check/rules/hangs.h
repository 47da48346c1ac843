/*
 * Waits that nothing is going to end. They are measured in looks, not in time, so a process that
 * has been stopped in a debugger has not waited. All under the engine's lock.
 */
#pragma once

#include "base/clock.h"
#include "device/queues/qp.h"

#define LOOK_NS (200 * NS_PER_MS)

void hangs_look(const struct list *contexts);
void hangs_request_deferred(struct qp *qp);
