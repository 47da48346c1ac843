/* Questions about the program's memory, and copies that survive a wrong answer. */
#pragma once

#include "transport/keys.h"

/*
 * Returns -EFAULT, and logs why, if hardware could not pin the range for reading or for writing.
 * The cost does not grow with its length, and a large range is not faulted in.
 */
int memory_check(uint64_t address, uint64_t length, bool for_writing);

/* Faults the range in, where the kernel can. Returns -EFAULT if part of it is not accessible. */
int memory_prefetch(uint64_t address, uint64_t length, bool for_writing);

/* These return false where memcpy() would crash. The first is quicker, but may be forbidden. */
bool memory_copy_safely(void *to, const void *from, size_t length);
bool memory_copy_through_pipe(void *to, const void *from, size_t length);

/* Gives @table its safe copies, which use the first of those two only if @may_use_kernel_copy. */
void memory_serve_keys(struct key_table *table, bool may_use_kernel_copy);
