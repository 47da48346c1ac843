/* Questions about the program's memory, and accesses that survive a wrong answer. */
#pragma once

#include "base/interval_tree.h"
#include "transport/keys.h"

/*
 * Returns -EFAULT, and logs why, if hardware could not pin the range for reading or for writing.
 * It faults the pages in, but for anonymous memory in a range of over 1 GiB.
 */
int memory_check(uint64_t address, uint64_t length, bool for_writing);

/* Faults the range in, where the kernel can. Returns -EFAULT if part of it is not accessible. */
int memory_prefetch(uint64_t address, uint64_t length, bool for_writing);

/* For where a fault is no surprise. The kernel copies, so they work whatever signals are blocked.
 */
bool memory_copy_safely(void *to, const void *from, size_t length);
bool memory_write_safely(void *to, const void *from, size_t length); /* The last word last. */
bool memory_apply_safely(void *word, const struct atomic *atomic);
/* Whether those may call process_vm_readv(), or must go through a pipe. */
void memory_allow_kernel_copy(bool is_allowed);

/* These reach pages whatever their protection, as DMA does. They take several system calls. */
bool memory_read_by_force(void *to, const void *from, size_t length);
bool memory_write_by_force(void *to, const void *from, size_t length); /* The last word last. */
bool memory_apply_by_force(void *word, const struct atomic *atomic);

/* Maps the @pages of a shared mapping a second time. Returns where, or a negative errno. */
long memory_map_again(struct range pages);
