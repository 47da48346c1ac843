/* The agent's side of control/shared/fabric_file.h: makes the file, and hands out its extents. */
#pragma once

#include "agent/base/records.h"
#include "control/shared/fabric_file.h"

struct memory_file {
	int fd;
	uint64_t size;
	uint32_t users;
};

struct extent {
	struct memory_file *file;
	struct file_extent place;
};

struct fabric_memory {
	struct memory_file file;
	struct memory_file *latest; /* In which the next extent goes, if it fits. */
	uint64_t file_limit;
	struct records records;
};

/* Each returns a negative errno on failure, and -EFBIG if `ulimit -f` allows no such file. */
int memory_create(struct fabric_memory *memory);
/* Takes over @fd, an earlier agent's file, if it succeeds. */
int memory_adopt(struct fabric_memory *memory, int fd);
/* Follows the end of all extents. Does nothing to memory that is all zeroes. */
void memory_close(struct fabric_memory *memory);

/* Zeroed memory that has never been used, so that a late writer cannot harm its next owner. */
int extent_alloc(struct fabric_memory *memory, uint64_t size, struct extent *extent);
/* One that an earlier agent made in the fabric's file. */
struct extent extent_restore(struct fabric_memory *memory, struct file_extent place);
/* Gives its pages back to the kernel, whoever still maps it. */
void extent_free(struct extent *extent);
/* Leaves its pages to those who map it. */
void extent_forget(struct extent *extent);
