/* The snapshot that `verbena status` shows. */
#pragma once

#include "agent/client.h"

int serve_status(struct call *call);
int serve_status_table(struct call *call);
