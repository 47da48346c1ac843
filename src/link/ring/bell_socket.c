#include "link/ring/bell_socket.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/random.h"

#define NAME "verbena-bell"

/* Some old programs refuse a descriptor above 15, so the low numbers are left to them. */
#define LOWEST_FD 32

/* Whatever is left over ends the next sleep at once, and is taken then. */
#define DRAIN_BATCH 8

void bell_socket_open(struct guarded_fd *socket)
{
	int first = (int)sys_call(socket, AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int fd = (int)sys_call(fcntl, first, F_DUPFD_CLOEXEC, LOWEST_FD);

	sys_close(first);
	*socket = (struct guarded_fd){ .fd = -1 };
	if (fd >= 0)
		guarded_fd_adopt(socket, fd);
}

int bell_socket_listen(const struct guarded_fd *socket, struct process_view *own)
{
	int fd = guarded_fd_get(socket);
	struct sockaddr_un address;
	uint64_t name;
	socklen_t size;

	if (fd < 0 || own->bell_socket)
		return fd;
	/* No process in another network namespace may have it too, and take the datagram. */
	name = hash_u64(hash_u64(clock_now_ns()) + socket->inode) | 1;
	size = sys_abstract_address(&address, NAME, name);
	if (sys_call(bind, fd, &address, size))
		return -EADDRINUSE;
	own->bell_socket = name;
	return fd;
}

void bell_socket_drain(const struct guarded_fd *socket)
{
	struct mmsghdr datagrams[DRAIN_BATCH] = { 0 };

	sys_call(recvmmsg, guarded_fd_get(socket), datagrams, DRAIN_BATCH, 0, NULL);
}

bool bell_socket_ring(const struct guarded_fd *socket, const struct process_view *peer)
{
	struct sockaddr_un address;
	socklen_t size = sys_abstract_address(&address, NAME, peer->bell_socket);

	return !sys_call(sendto, guarded_fd_get(socket), NULL, 0L, MSG_NOSIGNAL, &address, size);
}
