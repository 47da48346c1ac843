/* Threads of ours in someone else's process. */
#pragma once

#include <pthread.h>
#include <signal.h>

#define GUEST_THREAD_NAME "verbena"

/*
 * Like pthread_create(), but the program's signals never go to this thread. Its own faults must:
 * see try_copy.h.
 */
int guest_thread_create(pthread_t *thread, void *(*run)(void *), void *argument);

/* All signals but those that our own code may cause, and that kill a thread which blocks them. */
void signals_from_outside(sigset_t *set);
