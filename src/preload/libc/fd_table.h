/* The descriptors of the devices that this library serves, and the libc calls made on them. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/*
 * A program may close a descriptor in a way that passes no hook, and reuse the number. So each of
 * these checks that @fd is still what it was, and returns false, to have libc take the call, if it
 * is not. A result is a count or a negative errno. `read` and `ioctl` may be NULL.
 */
struct descriptor_ops {
	bool (*read)(int fd, void *buffer, size_t size, long *result);
	bool (*write)(int fd, const void *buffer, size_t size, long *result);
	bool (*ioctl)(int fd, unsigned long request, void *argument, long *result);
	bool (*device_number)(int fd, dev_t *number);
	/* Forgets @fd, and leaves it open. */
	void (*release)(int fd);
};

/*
 * How often the program has closed or replaced descriptors through libc, other than by close(). It
 * is for a device that does not check at every use.
 */
uint32_t descriptors_changes(void);

/* Each kind of device makes these calls under a lock of its own. */

/* Replaces what @fd stood for, which the caller has released if that was of its kind. */
int descriptor_add(int fd, const struct descriptor_ops *ops, void *object);
void descriptor_remove(int fd);
/* NULL unless @fd is of that kind. */
void *descriptor_object(int fd, const struct descriptor_ops *ops);
