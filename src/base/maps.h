/* What is mapped where in a process. It needs /proc and a descriptor, but no heap. */
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include "base/interval_tree.h"

struct mapping {
	struct range range;
	bool is_readable;
	bool is_writable;
	bool is_shared;
	/* Of its file, if @inode or @is_shared says that there is one. */
	dev_t device;
	uint64_t inode;
	uint64_t offset;
};

struct maps {
	int fd;
	bool lacks_queries;
	struct mapping last;
	size_t next;
	size_t size;
	char text[2048];
};

/* Of this process, and of the one that has @thread. */
bool maps_open(struct maps *maps);
bool maps_open_of(struct maps *maps, pid_t thread);
void maps_close(struct maps *maps);

/* Finds the mapping at @address, or else the next one. @address never falls between calls. */
bool maps_find(struct maps *maps, uint64_t address, struct mapping *mapping);

/* Goes through the mappings instead. @line gets the start of the next one's, with its name. */
bool maps_next(struct maps *maps, struct mapping *mapping, char *line, size_t size);

static inline uint64_t page_start(uint64_t address)
{
	return address & -(uint64_t)getpagesize();
}

static inline uint64_t page_end(uint64_t address)
{
	return align_up(address, (size_t)getpagesize());
}

/* The whole pages that @length bytes at @address touch. */
static inline struct range pages_of(uint64_t address, uint64_t length)
{
	return (struct range){ page_start(address), length ? page_end(address + length) : 0 };
}
