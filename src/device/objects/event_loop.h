/*
 * For a thread that arms CQs, and then waits in poll() or epoll_wait(). While such a loop keeps
 * turning, the thread runs the engine itself, and nobody is woken for a packet. When it sleeps, a
 * packet wakes that thread alone. These do nothing in other threads, and may be called from a
 * signal handler.
 */
#pragma once

#include <poll.h>

#include "device/objects/event_queue.h"

/* Begins a wait. Returns false if the thread has nothing to do with the adapter. */
bool event_loop_turn(void);

/*
 * Follows each look, and comes before any other wait: as event_queues_report(), whose @report may
 * be NULL.
 */
bool event_loop_report(event_reporter *report, void *wait);

/* The wait has found nothing. Returns true if packets have come during a short spin. */
bool event_loop_spin(void);

/* Like ppoll(), with a negative errno. It may be cancelled, or left from a signal handler. */
typedef int poll_function(struct pollfd *fds, nfds_t count, void *wait);

/*
 * Has @sleep wait for @fds, and for one more after them that a packet makes readable. Returns what
 * that did, or -EBUSY if it cannot. While a signal handler interrupts the sleep, a packet waits
 * until its sender wakes the background thread.
 */
int event_loop_sleep(poll_function *sleep, struct pollfd *fds, nfds_t count, void *wait);

/* The wait is about to block in the kernel alone, and leaves packets to the background thread. */
void event_loop_hand_over(void);
