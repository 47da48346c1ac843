/* What `verbena status` and the counter files show. */
#pragma once

#include "agent/base/call.h"

int serve_status(struct call *call);
int serve_status_table(struct call *call);
int serve_port_counters(struct call *call);
