/*
 * Those who make progress sleep on futexes, which a UDP packet cannot ring. The lookout is a thread
 * that rings for it, just as a peer would. It is posted only while the bell asks for that, so it
 * costs a program that polls nothing. It takes no lock.
 */
#pragma once

#include <pthread.h>

#include "control/session.h"

struct lookout {
	const struct session *session;
	struct guarded_fd epoll;
	int socket;
	_Atomic uint32_t events; /* What it waits for, or 0 if it is not posted. */
	_Atomic bool must_exit;
	pthread_t thread;
};

int lookout_start(struct lookout *lookout, const struct session *session, int socket);

/*
 * Returns false if the host has closed our descriptors, so that the thread cannot be woken. It then
 * ends at its next wake-up, if any, and @lookout must stay.
 */
bool lookout_stop(struct lookout *lookout);

/* If the bell is set, sees to it that a packet rings it, and with @wants_room also free room. */
void lookout_post(struct lookout *lookout, bool wants_room);
