/* For the files behind session.h: how a process finds its agent again, or the next one. */
#pragma once

#include "control/client/session.h"

/*
 * Called with the session's lock. Connects again if the program has closed our socket. Returns
 * -EAGAIN while the next agent is awaited, and logs and returns -EIO if there will be none.
 */
int session_connect(struct session *session);

/* The thread that sleeps until the agent dies, and then sees to it that another follows. */
int rejoin_thread_start(struct session *session);
void rejoin_thread_stop(struct session *session);
