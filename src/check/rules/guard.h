/*
 * Under the checker, every access to registered memory survives its having been unmapped. All of
 * this is under the engine's lock.
 */
#pragma once

#include "transport/keys.h"

/* Stands in for the table's safe copies. It calls @before_write when the adapter is about to. */
void guard_install(struct key_table *table, void (*before_write)(uintptr_t address, size_t length));

bool guard_read(void *to, const void *from, size_t length);

/* Forgets which pages have been found writable. */
void guard_expire(void);

/* A post reads its buffer twice. Between these two, one probe of a page serves for both. */
void guard_begin_post(void);
void guard_end_call(void); /* Without the lock. */
