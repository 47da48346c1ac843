/* After ibv_fork_init(), a child lacks every page that its parent's regions touch. */
#pragma once

#include "base/util.h"

/* Does nothing while memory is registered. */
void fork_safety_enable(void);
bool fork_safety_is_enabled(void);

/* For a signal handler: tells the observer if this child has faulted on such a page. */
void fork_safety_note_fault(uint64_t address);
