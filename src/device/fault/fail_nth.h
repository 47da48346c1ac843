/* Exact failures of calls. These need neither an engine nor a lock. */
#pragma once

#include "control/injection.h"

/* Reads them from the environment, until it has found some. */
void exact_start(void);
/* Has @listener told of every call and request that could be made to fail. Before any is made. */
typedef void exact_listener(enum target target, uint64_t number, bool is_reliable);
void exact_listen(exact_listener *listener);
bool exact_aims_at(enum target target);
/* Counts a call, without the engine's lock. Returns 0, or the negative errno that it fails with. */
int exact_fail_call(enum target target);
