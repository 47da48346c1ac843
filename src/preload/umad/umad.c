/* The life of umad and issm descriptors. */
#include "preload/umad/umad.h"

#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_user_ioctl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "device/engine/engine.h"
#include "preload/libc/fd_table.h"

#define ISSM_RETRY_MS 20
#define ORPHAN_PAUSE_MS 1000

static const struct descriptor_ops ops;
static struct lock lock;

static void forget_in_child(void)
{
	lock = (struct lock){ 0 };
}

/* A child leaves everything: after vfork(), it is still the parent's. */
static void drop_file(int fd)
{
	struct umad_file *file = descriptor_object(fd, &ops);

	if (!file || file->pid != getpid())
		return;
	descriptor_remove(fd);
	engine_put(file->engine);
	free(file);
}

/* Takes the lock, unless it returns NULL. */
static struct umad_file *lock_file(int fd)
{
	struct umad_file *file;

	lock_acquire(&lock);
	file = descriptor_object(fd, &ops);
	if (file && guarded_fd_get(&file->fd) == fd)
		return file;
	drop_file(fd);
	lock_release(&lock);
	return NULL;
}

static void release(int fd)
{
	lock_acquire(&lock);
	drop_file(fd);
	lock_release(&lock);
}

static bool device_number(int fd, dev_t *number)
{
	const struct umad_file *file = lock_file(fd);

	if (!file)
		return false;
	*number = makedev(INFINIBAND_MAJOR, file->is_issm ? ISSM_MINOR : UMAD_MINOR);
	lock_release(&lock);
	return true;
}

/* Through libc, to be a cancellation point, and to heed O_NONBLOCK and signals as read() does. */
static int wait_for_message(int fd)
{
	int saved_errno = errno, error = 0;
	char byte;

	if (recv(fd, &byte, 1, MSG_PEEK) < 0)
		error = -errno;
	errno = saved_errno;
	return error;
}

static bool read_file(int fd, void *buffer, size_t size, long *result)
{
	bool was_orphaned;

	do {
		struct umad_file *file = lock_file(fd);

		if (!file)
			return false;
		was_orphaned = file->is_orphaned;
		*result = file->is_issm ? -EINVAL : umad_file_read(file, buffer, size);
		file->is_orphaned |= *result == -ECONNRESET;
		lock_release(&lock);
	} while (*result == -EAGAIN && !(*result = wait_for_message(fd)));
	if (*result != -ECONNRESET)
		return true;
	/* A program that logs each failure and tries again must not fill the disk. */
	if (was_orphaned)
		poll(NULL, 0, ORPHAN_PAUSE_MS);
	*result = log_fail(-EIO, "umad_recv: the fabric's agent has gone");
	return true;
}

static bool write_file(int fd, const void *buffer, size_t size, long *result)
{
	struct umad_file *file = lock_file(fd);

	if (!file)
		return false;
	*result = file->is_issm ? -EINVAL : umad_file_write(file, buffer, size);
	lock_release(&lock);
	return true;
}

/* The socket takes those that every descriptor has, such as FIONBIO. */
static bool control_file(int fd, unsigned long request, void *argument, long *result)
{
	struct umad_file *file = _IOC_TYPE(request) == IB_IOCTL_MAGIC ? lock_file(fd) : NULL;

	if (!file)
		return false;
	*result = file->is_issm ? -ENOTTY : umad_file_ioctl(file, request, argument);
	lock_release(&lock);
	return true;
}

static const struct descriptor_ops ops = {
	.read = read_file,
	.write = write_file,
	.ioctl = control_file,
	.device_number = device_number,
	.release = release,
};

/* Returns the program's end of the file's socket. */
static int connect_file(struct umad_file *file)
{
	const struct umad_open request = { .is_issm = file->is_issm, .rail = file->rail };
	struct message message;
	int ends[2];
	int error = (int)sys_call(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);

	if (error)
		return error;
	message_init(&message, REQUEST_UMAD_OPEN, &request, sizeof(request));
	message_add_fd(&message, ends[1]);
	error = umad_file_call(file, &message, sizeof(file->id));
	sys_close(ends[1]);
	if (error) {
		sys_close(ends[0]);
		return error;
	}
	memcpy(&file->id, message.body, sizeof(file->id));
	guarded_fd_adopt(&file->fd, ends[0]);
	return ends[0];
}

/* A host has one subnet manager at a time, and the next one waits. */
static int await_file(struct umad_file *file, int flags)
{
	int fd;

	while ((fd = connect_file(file)) == -EAGAIN && !(flags & O_NONBLOCK)) {
		const struct timespec pause = { .tv_nsec = ISSM_RETRY_MS * NS_PER_MS };

		if (sys_call(nanosleep, &pause, NULL))
			return -EINTR;
	}
	return fd;
}

static int publish(struct umad_file *file, int fd)
{
	static bool watches_forks;
	int error;

	lock_acquire(&lock);
	if (!watches_forks)
		watches_forks = !pthread_atfork(NULL, NULL, forget_in_child);
	drop_file(fd);
	error = watches_forks ? descriptor_add(fd, &ops, file) : -ENOMEM;
	lock_release(&lock);
	if (error)
		sys_close(fd);
	return error ? error : fd;
}

int umad_file_open(uint32_t index, bool is_issm, int flags)
{
	struct umad_file *file = calloc(1, sizeof(*file));
	int result = file ? engine_get(&file->engine) : -ENOMEM;

	if (result) {
		free(file);
		return result;
	}
	file->pid = getpid();
	file->is_issm = is_issm;
	for_each_rail(rail, file->engine->session.devices->rail_set) {
		if (!index--)
			file->rail = (uint8_t)rail;
	}
	result = await_file(file, flags);
	if (result >= 0) {
		sys_call(fcntl, result, F_SETFL, flags & O_NONBLOCK);
		sys_call(fcntl, result, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
		result = publish(file, result);
	}
	if (result < 0) {
		engine_put(file->engine);
		free(file);
	}
	return result;
}
