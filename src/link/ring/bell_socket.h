/*
 * A thread that waits in poll() or epoll_wait() cannot wait for a futex too, so it is woken by a
 * datagram. Each process has one socket, which sends to any peer's, and has an abstract name once
 * such a thread needs it. Where that does not reach, as across network namespaces, or the program
 * has closed the socket, the background thread is woken instead.
 */
#pragma once

#include "base/sys.h"
#include "control/shared/view.h"

/* After a failure it is closed, which the rest put up with. */
void bell_socket_open(struct guarded_fd *socket);

/* Gives it a name in @own view, the first time. Returns its descriptor, or a negative errno. */
int bell_socket_listen(const struct guarded_fd *socket, struct process_view *own);
void bell_socket_drain(const struct guarded_fd *socket);

/* Returns whether the datagram has reached @peer. */
bool bell_socket_ring(const struct guarded_fd *socket, const struct process_view *peer);
