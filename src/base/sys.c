#include "base/sys.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"

int sys_open(const char *path, int flags)
{
	return (int)sys_call(openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

int sys_above_stdio(int fd)
{
	int moved;

	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	moved = (int)sys_call(fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	sys_close(fd);
	return moved;
}

void sys_close(int fd)
{
	if (fd >= 0)
		sys_call(close, fd);
}

ssize_t sys_read(int fd, void *buffer, size_t size)
{
	ssize_t count;

	do
		count = sys_call(read, fd, buffer, size);
	while (count == -EINTR);
	return count;
}

ssize_t sys_write(int fd, const void *buffer, size_t size)
{
	ssize_t count;

	do
		count = sys_call(write, fd, buffer, size);
	while (count == -EINTR);
	return count;
}

int sys_fstat(int fd, struct stat *status)
{
	return (int)sys_call(fstat, fd, status);
}

int sys_connect(int socket, const struct sockaddr_un *address, socklen_t size)
{
	int error;

	do
		error = (int)sys_call(connect, socket, address, size);
	while (error == -EINTR);
	return error;
}

socklen_t sys_abstract_address(struct sockaddr_un *address, const char *name, uint64_t number)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       (socklen_t)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
				   "%s-%" PRIx64, name, number);
}

int sys_wait_fd(int fd, short events, uint64_t deadline_ns)
{
	struct pollfd watch = { .fd = fd, .events = events };
	int ready;

	do {
		uint64_t now_ns = clock_now_ns();
		struct timespec left = timespec_from_ns(max_u64(deadline_ns, now_ns) - now_ns);

		ready = (int)sys_call(ppoll, &watch, 1, deadline_ns == NEVER ? NULL : &left, NULL,
				      0);
	} while (ready == -EINTR);
	return ready;
}

void sys_sleep(uint64_t duration_ns)
{
	struct timespec duration = timespec_from_ns(duration_ns);

	sys_call(nanosleep, &duration, NULL);
}

ssize_t sys_read_file(const char *path, char *text, size_t size)
{
	int fd = sys_open(path, O_RDONLY);
	ssize_t count;

	if (fd < 0)
		return fd;
	count = sys_read(fd, text, size - 1);
	sys_close(fd);
	if (count >= 0)
		text[count] = '\0';
	return count;
}

int futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline_ns)
{
	struct timespec deadline = timespec_from_ns(deadline_ns);

	return (int)sys_call(futex, word, FUTEX_WAIT_BITSET, expected,
			     deadline_ns == NEVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

void futex_wake(_Atomic uint32_t *word, int count)
{
	sys_call(futex, word, FUTEX_WAKE, count, NULL, NULL, 0);
}

/*
 * The inode of a socket or a pipe tells it from all others. But every eventfd has the same one, and
 * a file may be opened again, so those carry a mark: the signal for O_ASYNC, which neither sends.
 * It differs from that of the last files of ours with the same number. An open file that
 * several processes share comes with its mark, which stays.
 */
static int set_mark(int fd)
{
	static _Atomic uint8_t uses[256];
	int mark = (int)sys_call(fcntl, fd, F_GETSIG, 0);

	if (mark > 0)
		return mark;
	mark = 1 + uses[(unsigned int)fd % ARRAY_SIZE(uses)]++ % (NSIG - 1);
	return sys_call(fcntl, fd, F_SETSIG, mark) ? 0 : mark;
}

void guarded_fd_adopt(struct guarded_fd *guard, int fd)
{
	struct stat status = { 0 };

	sys_fstat(fd, &status);
	*guard = (struct guarded_fd){ .fd = fd, .device = status.st_dev, .inode = status.st_ino };
	if (!S_ISSOCK(status.st_mode) && !S_ISFIFO(status.st_mode))
		guard->mark = set_mark(fd);
}

int guarded_fd_get(const struct guarded_fd *guard)
{
	struct stat status;

	if (guard->fd < 0 || sys_fstat(guard->fd, &status) || status.st_dev != guard->device ||
	    status.st_ino != guard->inode)
		return -EBADF;
	if (guard->mark && sys_call(fcntl, guard->fd, F_GETSIG, 0) != guard->mark)
		return -EBADF;
	return guard->fd;
}

void guarded_fd_close(struct guarded_fd *guard)
{
	sys_close(guarded_fd_get(guard));
	guard->fd = -1;
}
