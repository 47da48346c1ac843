#include "preload/libc/fd_table.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "base/log.h"
#include "base/shm.h"
#include "check/races/ipc.h"
#include "preload/libc/libc.h"

/* Linux's usual ceiling on `ulimit -n`. Only the pages in use cost memory. */
#define MAX_FDS (1 << 20)

struct slot {
	const struct descriptor_ops *_Atomic ops;
	void *_Atomic object;
};

static struct slot *_Atomic slots;

/* Takes no lock: every read() and write() in the process comes here, from signal handlers too. */
static const struct descriptor_ops *ops_of(int fd)
{
	/* Pairs with the exchange in descriptor_add(). */
	struct slot *table = atomic_load_explicit(&slots, memory_order_acquire);

	if (likely(!table) || (unsigned int)fd >= MAX_FDS)
		return NULL;
	/* Pairs with the last store there. */
	return atomic_load_explicit(&table[fd].ops, memory_order_acquire);
}

int descriptor_add(int fd, const struct descriptor_ops *ops, void *object)
{
	if (fd >= MAX_FDS)
		return log_fail(-EMFILE, "a device's descriptor must be below %d", MAX_FDS);
	if (!slots) {
		struct slot *none = NULL, *table = pages_alloc(MAX_FDS * sizeof(*table));

		if (!table)
			return -ENOMEM;
		if (!atomic_compare_exchange_strong(&slots, &none, table))
			pages_free(table, MAX_FDS * sizeof(*table));
	}
	slots[fd].ops = NULL;
	slots[fd].object = object;
	slots[fd].ops = ops;
	return 0;
}

void descriptor_remove(int fd)
{
	slots[fd].ops = NULL;
}

void *descriptor_object(int fd, const struct descriptor_ops *ops)
{
	void *object = ops_of(fd) == ops ? slots[fd].object : NULL;

	return ops_of(fd) == ops ? object : NULL;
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
	return real_libc()->close(fd);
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
