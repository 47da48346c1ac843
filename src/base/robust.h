/* A word in shared memory that the kernel marks with FUTEX_OWNER_DIED when a thread ends. */
#pragma once

#include <linux/futex.h>

#include "base/sys.h"

/*
 * Stores the calling thread's id in *@word, with @flags. With FUTEX_WAITERS, the kernel also wakes
 * one thread that waits there. Leaves *@word alone where robust futexes are not to be had.
 *
 * The thread must take no robust mutex of glibc's, since this replaces glibc's list.
 */
static inline void robust_futex_hold(_Atomic uint32_t *word, uint32_t flags)
{
	static _Thread_local struct robust_list_head head;
	static _Thread_local struct robust_list entry;

	entry.next = &head.list;
	head = (struct robust_list_head){ .list.next = &entry,
					  .futex_offset = (char *)word - (char *)&entry };
	if (!sys_call(set_robust_list, &head, sizeof(head)))
		atomic_store(word, (uint32_t)gettid() | flags);
}
