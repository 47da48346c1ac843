/* The adapter's accesses to a region that is not plainly mapped at its address. */
#pragma once

#include "transport/keys.h"

/* Completes @table. Copies by the kernel use a pipe unless @may_use_kernel_copy. */
void memory_serve_keys(struct key_table *table, bool may_use_kernel_copy);
