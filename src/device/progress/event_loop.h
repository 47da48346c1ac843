/*
 * For a thread that arms CQs, and then waits in poll() or epoll_wait(). While such a loop keeps
 * turning, the thread runs the engine itself, and nobody is woken for a packet. These do nothing in
 * other threads, and may be called from a signal handler.
 */
#pragma once

#include "base/util.h"

/* Begins a wait. Returns false if the thread has nothing to do with the adapter. */
bool event_loop_turn(void);

/*
 * The wait has found nothing. Returns true if it should look again, since packets have come during
 * a short spin; else hands the engine over. @looks counts this wait's looks so far.
 */
bool event_loop_spin(unsigned int looks);
