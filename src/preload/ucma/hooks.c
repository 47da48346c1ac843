/* The descriptors of /dev/infiniband/rdma_cm, and the libc calls that librdmacm makes on them. */
#include <fcntl.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/task.h"
#include "control/settings/identity.h"
#include "device/observer.h"
#include "preload/libc/fd_table.h"
#include "preload/ucma/ucma.h"

#define RETURN_NS (20 * NS_PER_MS)
#define VERIFIED_NS NS_PER_MS
#define RETRY_NS (50 * NS_PER_US)

static const struct descriptor_ops ops;

static void drop_channel(int fd)
{
	struct cm_channel *channel = descriptor_object(fd, &ops);

	/* After vfork(), the table is still the parent's. */
	if (!channel || channel->client->pid != getpid())
		return;
	descriptor_remove(fd);
	ucma_close_channel(channel);
}

/* The program may have closed @fd in a way that passes no hook, and reused the number. */
struct cm_channel *ucma_channel_of(int fd)
{
	struct cm_channel *channel = descriptor_object(fd, &ops);

	return channel && guarded_fd_get(&channel->notifier.fd) == fd ? channel : NULL;
}

static int open_channel(int flags)
{
	static bool watches_forks;
	struct cm_channel *channel;
	int error, fd;

	if (!watches_forks)
		watches_forks = !pthread_atfork(NULL, NULL, ucma_forget_ids);
	error = watches_forks ? cm_channel_open(true, &channel) : -ENOMEM;
	if (error)
		return error;
	fd = channel->notifier.fd.fd;
	if (flags & O_NONBLOCK)
		sys_call(fcntl, fd, F_SETFL, O_NONBLOCK);
	drop_channel(fd);
	error = descriptor_add(fd, &ops, channel);
	if (error) {
		cm_channel_close(channel);
		sys_close(fd);
	}
	return error ? error : fd;
}

int ucma_open(int flags)
{
	int result;

	cm_lock();
	result = open_channel(flags);
	cm_unlock();
	return result;
}

/*
 * Checking the descriptor costs more than most commands do. It is spared one that has a command's
 * exact form, just after a check, unless libc has closed something since.
 */
static struct cm_channel *channel_for_command(int fd, const void *buffer, size_t size)
{
	struct cm_channel *channel = descriptor_object(fd, &ops);
	uint32_t changes = descriptors_changes();
	uint64_t now_ns = clock_now_ns();

	if (channel && now_ns < channel->verified_ns + VERIFIED_NS &&
	    channel->verified_changes == changes && !cm_client_is_inherited(channel->client) &&
	    ucma_is_command(buffer, size))
		return channel;
	channel = ucma_channel_of(fd);
	if (channel) {
		channel->verified_ns = now_ns;
		channel->verified_changes = changes;
	}
	return channel;
}

/* Returns false if @fd is no channel. */
static bool try_command(int fd, const void *buffer, size_t size, int *error)
{
	struct cm_channel *channel;

	cm_lock();
	channel = channel_for_command(fd, buffer, size);
	if (!channel)
		drop_channel(fd);
	else if (cm_client_is_inherited(channel->client))
		*error = log_refusal(-EACCES, RULE_FORKED_CHILD,
				     "rdma_cm: a child process cannot use its parent's channel");
	else
		*error = ucma_execute(channel, buffer, size);
	cm_unlock();
	return channel;
}

static bool write_command(int fd, const void *buffer, size_t size, long *result)
{
	uint64_t deadline_ns = NEVER;
	int error;

	OBSERVE(call_enter);
	for (;;) {
		if (!try_command(fd, buffer, size, &error))
			return false;
		if (likely(error != UCMA_NOT_YET) || clock_now_ns() >= deadline_ns)
			break;
		deadline_ns = min_u64(deadline_ns, clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S);
		sys_sleep(RETRY_NS);
	}
	if (error == UCMA_NOT_YET)
		error = log_fail(-EIO, "rdma_cm: the fabric's agent does not answer");
	if (error)
		OBSERVE(call_return, "rdma_cm", error);
	*result = error ? error : (long)size;
	return true;
}

/*
 * Programs close a channel under their event thread, which sleeps on if it is back in its wait, and
 * gets EBADF if not. On hardware, tearing down takes long enough for it to get there.
 */
static bool taker_is_returning(int fd)
{
	const struct cm_channel *channel;
	pid_t taker = 0;

	cm_lock();
	channel = ucma_channel_of(fd);
	if (channel && clock_now_ns() < channel->taken_ns + RETURN_NS)
		taker = channel->taker;
	cm_unlock();
	return taker && taker != gettid() && task_inspect(taker, &(uint64_t){ 0 }) == 'R';
}

static void release(int fd)
{
	while (taker_is_returning(fd))
		sys_sleep(RETRY_NS);
	cm_lock();
	drop_channel(fd);
	cm_unlock();
}

static bool device_number(int fd, dev_t *number)
{
	bool is_channel;

	cm_lock();
	is_channel = ucma_channel_of(fd);
	cm_unlock();
	if (is_channel)
		*number = makedev(MISC_MAJOR, UCMA_MINOR);
	return is_channel;
}

static const struct descriptor_ops ops = {
	.write = write_command,
	.device_number = device_number,
	.release = release,
};
