/* The snapshot that `verbena status` shows. */
#pragma once

#include "agent/connection.h"

int serve_status(struct call *call);
int serve_ledger(struct call *call);
