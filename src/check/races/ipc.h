/*
 * The order that processes make outside RDMA. Bytes on a pipe, a socket pair or a TCP connection
 * carry their writer's clock. After any other wait, or bytes from a writer that is out of sight, a
 * process may know of everything so far. One that shares memory with another always may.
 *
 * The libc hooks call the functions of the first group. Those keep errno and wait for no lock.
 */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "control/shared/races.h"

extern bool races_are_checked;

/* NULL unless races are checked and a device is open. */
extern struct race_streams *_Atomic ipc_streams;

static inline bool ipc_is_watched(void)
{
	return unlikely(atomic_load_explicit(&ipc_streams, memory_order_relaxed));
}

/* Before a write of @size bytes, and after it. The first returns what the second takes. */
uint64_t ipc_sending(int fd, size_t size);
void ipc_sent(uint64_t stream, size_t size, ssize_t result);
void ipc_received(int fd, ssize_t result);
/* A call has returned whose result may depend on what another process has done. */
void ipc_waited(void);
void ipc_signalling(void);

/* These two are called whether ipc_is_watched() or not. */
void ipc_socket_pair_created(const int fds[2]);
/* The program may read through stdio, which no hook sees. Takes NULL, and returns @stream. */
FILE *ipc_stream_opened(FILE *stream);

void ipc_start(struct race_streams *streams);
void ipc_stop(void);
void ipc_reset_in_child(void);

/* Looks for shared memory, unless it has lately. Not under the engine's lock. */
void ipc_review(void);
/* This process's clock, with what it may have learnt unseen. */
struct race_clock ipc_read_clock(uint64_t now_ns);
/* Whether any other process may have told this one something since @time_ns. */
bool ipc_has_received_since(uint64_t time_ns);

/* NOLINTBEGIN(bugprone-macro-parentheses) */

/* These wrap a hook's call of libc, and have its result. */
#define IPC_SEND(fd, size, call)                                                 \
	__extension__({                                                          \
		uint64_t stream_ = ipc_is_watched() ? ipc_sending(fd, size) : 0; \
		ssize_t sent_ = call;                                            \
                                                                                 \
		if (unlikely(stream_))                                           \
			ipc_sent(stream_, size, sent_);                          \
		sent_;                                                           \
	})

#define IPC_RECEIVE(fd, call)                        \
	__extension__({                              \
		ssize_t received_ = call;            \
                                                     \
		if (ipc_is_watched())                \
			ipc_received(fd, received_); \
		received_;                           \
	})

/* Only a result of at least @least tells the program anything. */
#define IPC_WAIT(least, call)                               \
	__extension__({                                     \
		__auto_type waited_ = call;                 \
                                                            \
		if (ipc_is_watched() && waited_ >= (least)) \
			ipc_waited();                       \
		waited_;                                    \
	})

/* NOLINTEND(bugprone-macro-parentheses) */
