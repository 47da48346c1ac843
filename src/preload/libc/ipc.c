/*
 * The calls by which processes tell each other things, which give --check=races its order: see
 * check/races/ipc.h. Otherwise they only pass on. The rest are in fd_table.c, waits.c and sysfs/.
 */
#include "check/races/ipc.h"

#include "preload/libc/libc.h"

#define RECEIVE_HOOK(name, parameters, arguments)                    \
	HOOK ssize_t name parameters                                 \
	{                                                            \
		return IPC_RECEIVE(fd, real_libc()->name arguments); \
	}

#define WAIT_HOOK(type, name, least, parameters, arguments)          \
	HOOK type name parameters                                    \
	{                                                            \
		return IPC_WAIT(least, real_libc()->name arguments); \
	}

/* clang-format off */
RECEIVE_HOOK(readv, (int fd, const struct iovec *pieces, int count), (fd, pieces, count))
RECEIVE_HOOK(recv, (int fd, void *buffer, size_t size, int flags), (fd, buffer, size, flags))
RECEIVE_HOOK(__recv_chk, (int fd, void *buffer, size_t size, size_t room, int flags),
	     (fd, buffer, size, room, flags))
RECEIVE_HOOK(recvfrom,
	     (int fd, void *buffer, size_t size, int flags, __SOCKADDR_ARG from, socklen_t *length),
	     (fd, buffer, size, flags, from, length))
RECEIVE_HOOK(__recvfrom_chk,
	     (int fd, void *buffer, size_t size, size_t room, int flags, __SOCKADDR_ARG from,
	      socklen_t *length),
	     (fd, buffer, size, room, flags, from, length))
RECEIVE_HOOK(recvmsg, (int fd, struct msghdr *message, int flags), (fd, message, flags))

WAIT_HOOK(int, accept, 0, (int fd, __SOCKADDR_ARG from, socklen_t *length), (fd, from, length))
WAIT_HOOK(int, accept4, 0, (int fd, __SOCKADDR_ARG from, socklen_t *length, int flags),
	  (fd, from, length, flags))
WAIT_HOOK(int, eventfd_read, 0, (int fd, eventfd_t *value), (fd, value))
WAIT_HOOK(int, flock, 0, (int fd, int operation), (fd, operation))
WAIT_HOOK(ssize_t, mq_receive, 0, (mqd_t queue, char *buffer, size_t size, unsigned int *priority),
	  (queue, buffer, size, priority))
WAIT_HOOK(ssize_t, msgrcv, 0, (int queue, void *buffer, size_t size, long type, int flags),
	  (queue, buffer, size, type, flags))
WAIT_HOOK(int, semop, 0, (int set, struct sembuf *operations, size_t count),
	  (set, operations, count))
WAIT_HOOK(int, system, 0, (const char *command), (command))
WAIT_HOOK(pid_t, wait, 1, (int *status), (status))
WAIT_HOOK(int, waitid, 0, (idtype_t type, id_t id, siginfo_t *info, int options),
	  (type, id, info, options))
WAIT_HOOK(pid_t, waitpid, 1, (pid_t pid, int *status, int options), (pid, status, options))
/* clang-format on */

HOOK ssize_t send(int fd, const void *buffer, size_t size, int flags)
{
	return IPC_SEND(fd, size, real_libc()->send(fd, buffer, size, flags));
}

HOOK int kill(pid_t pid, int number)
{
	if (ipc_is_watched() && number)
		ipc_signalling();
	return real_libc()->kill(pid, number);
}

HOOK int socketpair(int domain, int type, int protocol, int fds[2])
{
	int result = real_libc()->socketpair(domain, type, protocol, fds);

	if (!result)
		ipc_socket_pair_created(fds);
	return result;
}

HOOK FILE *popen(const char *command, const char *mode)
{
	return ipc_stream_opened(real_libc()->popen(command, mode));
}

HOOK FILE *fdopen(int fd, const char *mode)
{
	return ipc_stream_opened(real_libc()->fdopen(fd, mode));
}
