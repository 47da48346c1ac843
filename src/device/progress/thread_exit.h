/*
 * A process ends with its last thread, if main() has called pthread_exit(). Ours must not keep it
 * alive, deaf to every signal.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

/* Once the main thread has left, how often to look whether the program's others have. */
#define LAST_THREAD_CHECK_NS (100 * NS_PER_MS)

bool main_thread_has_left(void);

/* Calls exit(), as glibc would have, if only threads of ours are left. Call it without the lock. */
void exit_if_only_guests_remain(void);
