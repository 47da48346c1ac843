/* Threads of ours in someone else's process. */
#pragma once

#include <pthread.h>
#include <signal.h>

#define GUEST_THREAD_NAME "verbena"

/*
 * Like pthread_create(), but the program's signals never go to this thread. Its own faults must:
 * see try_copy.h.
 */
static inline int guest_thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, saved;
	int error;

	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (!error)
		pthread_setname_np(*thread, GUEST_THREAD_NAME);
	return error;
}
