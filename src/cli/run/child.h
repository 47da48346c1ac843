/* Standing in for a child, so that our own parent can treat us as it would that one. */
#pragma once

#include <signal.h>

/* Those that others send to ask something of a program, and SIGCHLD. */
sigset_t child_signals(void);

/* Passes those signals, which the caller has blocked, on to @child. Returns its wait status. */
int child_await(pid_t child);

/* Dies of the signal in the wait @status, or returns the exit status. */
int child_end_like(int status);
