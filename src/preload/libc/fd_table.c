#include "preload/libc/fd_table.h"

#include <errno.h>
#include <stdarg.h>

#include "base/log.h"
#include "check/races/ipc.h"
#include "check/report/delivery.h"
#include "preload/libc/epoll.h"
#include "preload/libc/fd_slots.h"
#include "preload/libc/libc.h"

/* Linux's usual ceiling on `ulimit -n`. */
#define MAX_FDS (1 << 20)

struct slot {
	const struct descriptor_ops *_Atomic ops;
	void *_Atomic object;
};

static struct fd_slots slots = { .slot_size = sizeof(struct slot), .count = MAX_FDS };
static _Atomic uint32_t changes;

/* Every read() and write() in the process comes here. */
static const struct descriptor_ops *ops_of(int fd)
{
	const struct slot *slot = fd_slots_find(&slots, fd);

	/* Pairs with the last store in descriptor_add(). */
	return slot ? atomic_load_explicit(&slot->ops, memory_order_acquire) : NULL;
}

int descriptor_add(int fd, const struct descriptor_ops *ops, void *object)
{
	struct slot *slot = fd_slots_obtain(&slots, fd);

	if (fd >= MAX_FDS)
		return log_fail(-EMFILE, "a device's descriptor must be below %d", MAX_FDS);
	if (!slot)
		return -ENOMEM;
	slot->ops = NULL;
	slot->object = object;
	slot->ops = ops;
	return 0;
}

void descriptor_remove(int fd)
{
	struct slot *slot = fd_slots_find(&slots, fd);

	slot->ops = NULL;
}

void *descriptor_object(int fd, const struct descriptor_ops *ops)
{
	const struct slot *slot = fd_slots_find(&slots, fd);
	void *object = slot && slot->ops == ops ? slot->object : NULL;

	return object && slot->ops == ops ? object : NULL;
}

uint32_t descriptors_changes(void)
{
	return changes;
}

static bool read_ours(int fd, void *buffer, size_t size, long *result)
{
	const struct descriptor_ops *ops = ops_of(fd);

	return unlikely(ops) && ops->read && ops->read(fd, buffer, size, result);
}

HOOK ssize_t read(int fd, void *buffer, size_t size)
{
	long result;

	if (read_ours(fd, buffer, size, &result))
		return IPC_WAIT(0, libc_result(result));
	return IPC_RECEIVE(fd, real_libc()->read(fd, buffer, size));
}

HOOK ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room)
{
	long result;

	if (size <= room && read_ours(fd, buffer, size, &result))
		return IPC_WAIT(0, libc_result(result));
	return IPC_RECEIVE(fd, real_libc()->__read_chk(fd, buffer, size, room));
}

HOOK ssize_t write(int fd, const void *buffer, size_t size)
{
	const struct descriptor_ops *ops = ops_of(fd);
	long result;

	/* librdmacm takes its events by writing. */
	if (unlikely(ops) && ops->write(fd, buffer, size, &result))
		return IPC_WAIT(0, libc_result(result));
	return IPC_SEND(fd, size, real_libc()->write(fd, buffer, size));
}

HOOK int ioctl(int fd, unsigned long request, ...)
{
	const struct descriptor_ops *ops = ops_of(fd);
	void *argument;
	va_list rest;
	long result;

	va_start(rest, request);
	argument = va_arg(rest, void *);
	va_end(rest);
	if (unlikely(ops) && ops->ioctl && ops->ioctl(fd, request, argument, &result))
		return (int)libc_result(result);
	return real_libc()->ioctl(fd, request, argument);
}

HOOK int close(int fd)
{
	const struct descriptor_ops *ops = ops_of(fd);

	if (unlikely(ops))
		ops->release(fd);
	epoll_forget(fd);
	return real_libc()->close(fd);
}

HOOK int close_range(unsigned int first, unsigned int last, int flags)
{
	int result = real_libc()->close_range(first, last, flags);

	changes++;
	return result;
}

HOOK void closefrom(int first)
{
	real_libc()->closefrom(first);
	changes++;
}

static int duplicated(int fd)
{
	changes++;
	epoll_forget(fd);
	if (fd == STDERR_FILENO)
		delivery_follow_stderr();
	return fd;
}

HOOK int dup2(int from, int to)
{
	return duplicated(real_libc()->dup2(from, to));
}

HOOK int dup3(int from, int to, int flags)
{
	return duplicated(real_libc()->dup3(from, to, flags));
}

/* librdmacm insists on a character device. */
#define FSTAT_HOOK(name, parameters, arguments)                                           \
	HOOK int name parameters                                                          \
	{                                                                                 \
		const struct descriptor_ops *ops = ops_of(fd);                            \
		int result = real_libc()->name arguments;                                 \
                                                                                          \
		if (unlikely(ops) && !result && ops->device_number(fd, &status->st_rdev)) \
			status->st_mode = S_IFCHR | 0666;                                 \
		return result;                                                            \
	}

FSTAT_HOOK(fstat, (int fd, struct stat *status), (fd, status))
FSTAT_HOOK(fstat64, (int fd, struct stat64 *status), (fd, status))
FSTAT_HOOK(__fxstat, (int version, int fd, struct stat *status), (version, fd, status))
FSTAT_HOOK(__fxstat64, (int version, int fd, struct stat64 *status), (version, fd, status))
