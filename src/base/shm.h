/* Memory straight from the kernel: private pages, and nameless files that processes share. */
#pragma once

#include "base/util.h"

/* Zeroed pages that cost nothing until they are touched, or NULL. */
void *pages_alloc(size_t size);
/* Unmaps what pages_alloc() or shm_map() returned. Ignores NULL. */
void pages_free(const void *pages, size_t size);

/* Returns the descriptor of @size zeroed bytes whose size nobody can change, or an errno. */
int shm_create(const char *name, size_t size);

/* From now on, only the mappings that already exist can write to @fd. */
void shm_forbid_new_writers(int fd);

/*
 * Maps a file from shm_create(). Returns NULL if memory is short, or if @fd is not such a file of
 * @size bytes, which could make an access fault later. A forked child does not get the mapping.
 */
void *shm_map(int fd, size_t size, bool writable);
