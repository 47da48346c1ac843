/*
 * The descriptor through which a program waits for events. Like the kernel's, it is readable when
 * its owner says so and never writable; it also honours O_ASYNC. The owner serializes the calls.
 */
#pragma once

#include "base/sys.h"

struct notifier {
	struct guarded_fd fd; /* The program's. */
	struct guarded_fd sender;
	bool is_signalled;
};

int notifier_open(struct notifier *notifier);
/* Wakes a thread and an edge-triggered epoll, even if it is signalled already. */
void notifier_signal(struct notifier *notifier);
void notifier_clear(struct notifier *notifier);
/* Leaves `fd` open. */
void notifier_close_sender(struct notifier *notifier);
