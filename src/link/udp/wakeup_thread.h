/*
 * Those who make progress sleep on futexes, which a UDP packet cannot ring. This thread rings for
 * it, just as a peer would. It is armed only while the bell asks for that, so it costs a program
 * that polls nothing. It takes no lock.
 */
#pragma once

#include "control/client/session.h"

struct wakeup_thread;

int wakeup_thread_start(const struct session *session, int socket, struct wakeup_thread **started);

/* Has it wake for @fd too. */
void wakeup_thread_watch(struct wakeup_thread *thread, int fd);

/*
 * If the program has closed our descriptors, the thread cannot be woken. It then ends at its next
 * wake-up, if any.
 */
void wakeup_thread_stop(struct wakeup_thread *thread, const struct guarded_fd *socket);
/* For a forked child. */
void wakeup_thread_disown(struct wakeup_thread *thread);

/*
 * If the bell is set, sees to it that a packet rings it, and with @wants_room also free room.
 * Returns false if the program has closed our descriptors.
 */
bool wakeup_thread_arm(struct wakeup_thread *thread, bool wants_room);
