/* Memory straight from the kernel: private pages, and nameless files that processes share. */
#pragma once

#include "base/util.h"

/* Rounds up to an offset at which a file can be mapped, whatever the size of a page. */
#define SHM_ALIGN(size) (((size) + UINT64_C(0xffff)) & ~UINT64_C(0xffff))

/* Zeroed pages that cost nothing until they are touched, or NULL. */
void *pages_alloc(size_t size);
/* The same, but as a rule in shared memory that attachment_open() finds. A forked child shares it
 * too. */
void *pages_alloc_shared(size_t size);
/* Takes now the page faults that first writes would. Linux before 5.14 leaves them for later. */
void pages_touch(void *memory, size_t size);
/* Lengthens a mapping, or its last pages, and returns where that now is, or NULL. */
void *pages_grow(void *pages, size_t size, size_t new_size);
/* Unmaps what pages_alloc() or shm_map() returned. Ignores NULL. */
void pages_free(const void *pages, size_t size);

/* Returns the descriptor of @size zeroed bytes whose size nobody can change, or an errno. */
int shm_create(const char *name, size_t size);
/* The same for a file that ftruncate() may lengthen. */
int shm_create_growing(const char *name, uint64_t size);

/* Returns 0 if @fd is not from shm_create(). */
size_t shm_size(int fd);

/*
 * Maps the start of a file from shm_create(). Returns NULL if memory is short, or if the file has
 * fewer than @size bytes, which could make an access fault later. A forked child does not get the
 * mapping.
 */
void *shm_map(int fd, size_t size, bool writable);
void *shm_map_at(int fd, uint64_t offset, size_t size, bool writable);
