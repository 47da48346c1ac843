/* The user namespace that lets a user without privilege build a cluster. */
#pragma once

#include <sys/types.h>

/*
 * Like fork(), but the child is process 1 in namespaces of its own, with all capabilities there and
 * with the caller's ids. It returns once those are mapped, which @sockets, a connected pair, tells
 * it; each process is left with its own end, the parent's being the first. If it fails, prints one
 * line with the way out and returns -1.
 */
pid_t userns_fork(const int sockets[2]);
