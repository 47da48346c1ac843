#include "preload/libc/epoll.h"

#include "base/lock.h"
#include "preload/libc/fd_slots.h"
#include "preload/libc/libc.h"

/* Higher numbers are left to the kernel, since mlockall() fills the table. */
#define MAX_FDS (1 << 15)

#define READABLE (EPOLLIN | EPOLLRDNORM)
#define NOT_LEVEL_TRIGGERED (EPOLLET | EPOLLONESHOT)

struct slot {
	_Atomic uint32_t generation; /* Changes with what the number stands for. */
	atomic_bool is_channel;

	/* The rest is a channel's. Whoever finds the lock taken gives up. */
	struct lock lock;
	int epoll;
	uint32_t epoll_generation;
	struct epoll_event event; /* With no events if it has no interest. */
};

static struct fd_slots slots = { .slot_size = sizeof(struct slot), .count = MAX_FDS };

void epoll_add_channel(int fd)
{
	struct slot *slot = fd_slots_obtain(&slots, fd);

	if (slot && lock_grab(&slot->lock)) {
		slot->event.events = 0;
		slot->is_channel = true;
		lock_release_quickly(&slot->lock);
	}
}

void epoll_forget(int fd)
{
	struct slot *slot = fd_slots_find(&slots, fd);

	if (slot) {
		slot->is_channel = false;
		slot->generation++;
	}
}

static uint32_t generation_of(int epoll)
{
	const struct slot *slot = fd_slots_find(&slots, epoll);

	return slot->generation;
}

bool epoll_describe(int epoll, int fd, struct epoll_event *event)
{
	struct slot *slot = fd_slots_find(&slots, fd);
	bool is_watched;

	if (!slot || !lock_grab(&slot->lock))
		return false;
	is_watched = slot->is_channel && slot->event.events && slot->epoll == epoll &&
		     slot->epoll_generation == generation_of(epoll);
	if (is_watched)
		*event = slot->event;
	lock_release_quickly(&slot->lock);
	return is_watched;
}

static void note_interest(struct slot *slot, int epoll, const struct epoll_event *event)
{
	slot->event.events = 0;
	if (!event || event->events & NOT_LEVEL_TRIGGERED || !fd_slots_find(&slots, epoll))
		return;
	slot->epoll = epoll;
	slot->epoll_generation = generation_of(epoll);
	slot->event = (struct epoll_event){ event->events & READABLE, event->data };
}

/* Returns NULL unless @fd is a channel's. A change that cannot be followed ends that for good. */
static struct slot *lock_channel(int fd)
{
	struct slot *slot = fd_slots_find(&slots, fd);

	if (!slot || !slot->is_channel)
		return NULL;
	if (lock_grab(&slot->lock))
		return slot;
	slot->is_channel = false;
	return NULL;
}

HOOK int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
	struct slot *slot = lock_channel(fd);
	int result = real_libc()->epoll_ctl(epoll, operation, fd, event);

	if (!slot)
		return result;
	if (!result)
		note_interest(slot, epoll, operation == EPOLL_CTL_DEL ? NULL : event);
	lock_release_quickly(&slot->lock);
	return result;
}

/* These two are for a number that was closed in a way that passes no hook. */

HOOK int epoll_create(int size)
{
	int fd = real_libc()->epoll_create(size);

	epoll_forget(fd);
	return fd;
}

HOOK int epoll_create1(int flags)
{
	int fd = real_libc()->epoll_create1(flags);

	epoll_forget(fd);
	return fd;
}
