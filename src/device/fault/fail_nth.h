/* Exact failures of calls. These need neither an engine nor a lock. */
#pragma once

#include "control/settings/injection.h"

/* Reads them from the environment, until it has found some. */
void fail_nth_start(void);
/* Has @listener told of every call and request that could be made to fail. Before any is made. */
typedef void fail_nth_listener(enum target target, uint64_t number, bool is_reliable);
void fail_nth_listen(fail_nth_listener *listener);
bool fail_nth_aims_at(enum target target);
/* Counts a call, without the engine's lock. Returns 0, or the negative errno that it fails with. */
int fail_nth_call(enum target target);
