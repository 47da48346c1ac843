/* The descriptors of /dev/infiniband/rdma_cm, and the libc calls that librdmacm makes on them. */
#include <sys/sysmacros.h>

#include "base/log.h"
#include "base/shm.h"
#include "device/observer.h"
#include "preload/libc.h"
#include "preload/ucma.h"

/* Linux's usual ceiling on `ulimit -n`. Only the pages in use cost memory. */
#define MAX_FDS (1 << 20)
#define MISC_MAJOR 10
#define UCMA_MINOR 58

typedef _Atomic(struct cm_channel *) channel_slot;

static _Atomic(channel_slot *) channels;

/* Takes no lock: every write() and close() in the process comes here, from signal handlers too. */
static struct cm_channel *slot_of(int fd)
{
	/* Pairs with the store in prepare_table(). */
	channel_slot *table = atomic_load_explicit(&channels, memory_order_acquire);

	if (likely(!table) || (unsigned int)fd >= MAX_FDS)
		return NULL;
	/* Pairs with the store in open_channel(). */
	return atomic_load_explicit(&table[fd], memory_order_acquire);
}

static void drop_channel(int fd)
{
	struct cm_channel *channel = slot_of(fd);

	/* After vfork(), the table is still the parent's. */
	if (!channel || cm_client_is_inherited(channel->client))
		return;
	atomic_store(&channels[fd], NULL);
	ucma_close_channel(channel);
}

/* The program may have closed @fd in a way that passes no hook, and reused the number. */
struct cm_channel *ucma_channel_of(int fd)
{
	struct cm_channel *channel = slot_of(fd);

	return channel && guarded_fd_get(&channel->fd) == fd ? channel : NULL;
}

static int prepare_table(void)
{
	channel_slot *table;

	if (channels)
		return 0;
	table = pages_alloc(MAX_FDS * sizeof(*table));
	if (!table || pthread_atfork(NULL, NULL, ucma_forget_ids)) {
		pages_free(table, MAX_FDS * sizeof(*table));
		return -ENOMEM;
	}
	atomic_store_explicit(&channels, table, memory_order_release);
	return 0;
}

static int open_channel(int flags)
{
	struct cm_channel *channel;
	int error = prepare_table();
	int fd;

	if (!error)
		error = cm_channel_open(true, &channel);
	if (error)
		return error;
	fd = channel->fd.fd;
	if (fd >= MAX_FDS) {
		cm_channel_close(channel);
		sys_close(fd);
		return log_fail(-EMFILE, "rdma_cm: a channel's descriptor must be below %d",
				MAX_FDS);
	}
	if (flags & O_NONBLOCK)
		sys_call(fcntl, fd, F_SETFL, O_NONBLOCK);
	drop_channel(fd);
	atomic_store(&channels[fd], channel);
	return fd;
}

int ucma_open(int flags)
{
	int result;

	cm_lock();
	result = open_channel(flags);
	cm_unlock();
	return result;
}

/* Returns false if @fd is not a channel after all. */
static bool write_command(int fd, const void *buffer, size_t size, ssize_t *result)
{
	struct cm_channel *channel;
	int error = 0;

	OBSERVE(call_begins);
	cm_lock();
	channel = ucma_channel_of(fd);
	if (!channel)
		drop_channel(fd);
	else if (cm_client_is_inherited(channel->client))
		error = log_refusal(-EACCES, RULE_FORKED_CHILD,
				    "rdma_cm: a child process cannot use its parent's channel");
	else
		error = ucma_execute(channel, buffer, size);
	cm_unlock();
	if (error)
		OBSERVE(call_failed, "rdma_cm", error);
	if (channel)
		*result = libc_result(error ? error : (ssize_t)size);
	return channel;
}

HOOK ssize_t write(int fd, const void *buffer, size_t size)
{
	ssize_t result;

	if (unlikely(slot_of(fd)) && write_command(fd, buffer, size, &result))
		return result;
	return real_libc()->write(fd, buffer, size);
}

HOOK int close(int fd)
{
	if (unlikely(slot_of(fd))) {
		cm_lock();
		drop_channel(fd);
		cm_unlock();
	}
	return real_libc()->close(fd);
}

static bool is_channel(int fd)
{
	bool result;

	cm_lock();
	result = ucma_channel_of(fd);
	cm_unlock();
	return result;
}

/* librdmacm insists on a character device. */
#define FSTAT_HOOK(name, parameters, arguments)                            \
	HOOK int name parameters                                           \
	{                                                                  \
		int result = real_libc()->name arguments;                  \
                                                                           \
		if (unlikely(slot_of(fd)) && !result && is_channel(fd)) {  \
			status->st_mode = S_IFCHR | 0666;                  \
			status->st_rdev = makedev(MISC_MAJOR, UCMA_MINOR); \
		}                                                          \
		return result;                                             \
	}

FSTAT_HOOK(fstat, (int fd, struct stat *status), (fd, status))
FSTAT_HOOK(fstat64, (int fd, struct stat64 *status), (fd, status))
FSTAT_HOOK(__fxstat, (int version, int fd, struct stat *status), (version, fd, status))
FSTAT_HOOK(__fxstat64, (int version, int fd, struct stat64 *status), (version, fd, status))
