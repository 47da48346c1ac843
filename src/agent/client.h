/* Clients' connections, and the dispatch of their requests. */
#pragma once

#include "agent/base/call.h"

int clients_listen(struct agent *agent);
void clients_close(struct agent *agent);
