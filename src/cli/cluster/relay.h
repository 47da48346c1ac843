/* Carries a remote command's streams to and from those of `ssh`. Failure ends the process. */
#pragma once

#include <stdbool.h>

/* As OpenSSH's, for a failure of its own and for a command that a signal has ended. */
#define EXIT_SSH_FAILED 255

struct relay {
	int far[3]; /* The command's stdin, stdout and stderr. */
	int near[3]; /* Our ends of them, or -1. */
	bool is_terminal;
};

/* Makes pipes, or a terminal like our own. */
void relay_open(struct relay *relay, bool wants_terminal);

/*
 * Closes the far ends, and copies until the command's output has ended and @socket has told how
 * the command did. Returns that wait status, or -1 if the node has gone.
 */
int relay_run(struct relay *relay, int socket);
