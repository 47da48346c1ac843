#include "base/notifier.h"

#include <sys/socket.h>

/*
 * A socket is writable until a quarter of its send buffer is in use. So the program's end gets the
 * smallest buffer, which is 4,608 bytes, and sends this much to ours, which never reads.
 */
#define FILLER_SIZE 2048

static void make_unwritable(int fd)
{
	static const char filler[FILLER_SIZE];
	const int smallest = 0;

	sys_call(setsockopt, fd, SOL_SOCKET, SO_SNDBUF, &smallest, sizeof(smallest));
	sys_call(sendto, fd, filler, sizeof(filler), MSG_DONTWAIT, NULL, 0);
}

int notifier_open(struct notifier *notifier)
{
	int ends[2];
	int error = (int)sys_call(socketpair, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends);

	if (error)
		return error;
	ends[1] = sys_above_stdio(ends[1]);
	if (ends[1] < 0) {
		sys_close(ends[0]);
		return ends[1];
	}
	make_unwritable(ends[0]);
	guarded_fd_adopt(&notifier->fd, ends[0]);
	guarded_fd_adopt(&notifier->sender, ends[1]);
	notifier->is_signalled = false;
	return 0;
}

static void take_signal(const struct notifier *notifier)
{
	char byte;

	sys_call(recvfrom, guarded_fd_get(&notifier->fd), &byte, 1, MSG_DONTWAIT, NULL, NULL);
}

/* The new signal goes in before the old one comes out, so the descriptor stays readable. */
void notifier_signal(struct notifier *notifier)
{
	sys_call(sendto, guarded_fd_get(&notifier->sender), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL,
		 NULL, 0);
	if (notifier->is_signalled)
		take_signal(notifier);
	notifier->is_signalled = true;
}

void notifier_clear(struct notifier *notifier)
{
	if (notifier->is_signalled)
		take_signal(notifier);
	notifier->is_signalled = false;
}

void notifier_close_sender(struct notifier *notifier)
{
	guarded_fd_close(&notifier->sender);
}
