/*
 * System calls for code that lives in someone else's process. They go straight to the kernel, so
 * they pass through no libc hook (ours, librspreload's or a registration cache's) and are no
 * cancellation points: they are safe under our locks. Each returns a negative errno on failure
 * and leaves errno alone.
 */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/util.h"

/* sys_call(close, fd) */
#define sys_call(name, ...)                                         \
	__extension__({                                             \
		int sys_saved_errno = errno;                        \
		long sys_result = syscall(SYS_##name, __VA_ARGS__); \
                                                                    \
		if (sys_result == -1)                               \
			sys_result = -errno;                        \
		errno = sys_saved_errno;                            \
		sys_result;                                         \
	})

/* Adds O_CLOEXEC to @flags. */
int sys_open(const char *path, int flags);
/*
 * Moves a new descriptor out of 0 to 2: if the host has closed stdout, its printf() must not find
 * our file there. Passes a negative @fd through.
 */
int sys_above_stdio(int fd);
/* Ignores a negative @fd. */
void sys_close(int fd);
/* Both retry after EINTR. */
ssize_t sys_read(int fd, void *buffer, size_t size);
ssize_t sys_write(int fd, const void *buffer, size_t size);
int sys_fstat(int fd, struct stat *status);
/* Retries after EINTR too. */
int sys_connect(int socket, const struct sockaddr_un *address, socklen_t size);
/* Makes an address in the abstract namespace of a @name and a @number, and returns its size. */
socklen_t sys_abstract_address(struct sockaddr_un *address, const char *name, uint64_t number);
/* Waits until @fd has one of @events, and returns 1, or until @deadline_ns, and returns 0. */
int sys_wait_fd(int fd, short events, uint64_t deadline_ns);
void sys_sleep(uint64_t duration_ns);

/* Reads at most @size - 1 bytes of a small file, ends them with a NUL and returns their count. */
ssize_t sys_read_file(const char *path, char *text, size_t size);

/*
 * Sleeps while *@word is @expected, until a wake-up or @deadline_ns. With no deadline, a signal
 * handler ends the sleep with -EINTR exactly when it would end a read(). @word may be shared
 * between processes.
 */
int futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline_ns);
void futex_wake(_Atomic uint32_t *word, int count);

/*
 * A descriptor of ours in the host's table. The host may close it and reuse the number, as after
 * closefrom(), so we check that it is the same file before each use.
 */
struct guarded_fd {
	int fd;
	int mark;
	dev_t device;
	ino_t inode;
};

void guarded_fd_adopt(struct guarded_fd *guard, int fd);
/* The descriptor, or -EBADF if it is no longer ours. */
int guarded_fd_get(const struct guarded_fd *guard);
void guarded_fd_close(struct guarded_fd *guard);
