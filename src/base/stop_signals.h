/* For our own programs that run until they are told to stop. The library leaves signals alone. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>

/*
 * Returns a descriptor that SIGINT, SIGTERM and SIGHUP make readable instead of ending the process,
 * or a negative errno. SIGPIPE is ignored from now on.
 */
static inline int stop_signals_open(void)
{
	sigset_t signals;
	int fd;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? -errno : fd;
}
