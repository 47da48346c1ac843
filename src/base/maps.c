#include "base/maps.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "base/sys.h"

/* The argument of PROCMAP_QUERY, which Linux has had since 6.11. */
struct map_query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)

enum {
	QUERY_READABLE = 0x01,
	QUERY_WRITABLE = 0x02,
	QUERY_SHARED = 0x08,
	QUERY_COVERING_OR_NEXT = 0x10,
};

bool maps_open(struct maps *maps)
{
	*maps = (struct maps){ .fd = sys_open("/proc/thread-self/maps", O_RDONLY) };
	return maps->fd >= 0;
}

bool maps_open_of(struct maps *maps, pid_t thread)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/maps", thread);
	*maps = (struct maps){ .fd = sys_open(path, O_RDONLY) };
	return maps->fd >= 0;
}

void maps_close(struct maps *maps)
{
	sys_close(maps->fd);
}

static int query(int fd, uint64_t address, struct mapping *mapping)
{
	struct map_query query = { sizeof(query), QUERY_COVERING_OR_NEXT, .address = address };
	int error = (int)sys_call(ioctl, fd, MAP_QUERY, &query);

	*mapping = (struct mapping){
		.range = { query.start, query.end },
		.is_readable = query.permissions & QUERY_READABLE,
		.is_writable = query.permissions & QUERY_WRITABLE,
		.is_shared = query.permissions & QUERY_SHARED,
		.device = makedev(query.major, query.minor),
		.inode = query.inode,
		.offset = query.offset,
	};
	return error;
}

/* Keeps the start of the next line. Returns false at the end of the file. */
static bool read_line(struct maps *maps, char *line, size_t size)
{
	for (size_t length = 0;;) {
		if (maps->next == maps->size) {
			ssize_t count = sys_read(maps->fd, maps->text, sizeof(maps->text));

			if (count <= 0)
				return false;
			maps->size = (size_t)count;
			maps->next = 0;
		}
		line[length] = maps->text[maps->next++];
		if (line[length] == '\n') {
			line[length] = '\0';
			return true;
		}
		length += length < size - 1;
	}
}

/* "start-end rwxp offset major:minor inode name" */
static bool parse_line(const char *line, struct mapping *mapping)
{
	unsigned int major, minor;
	char *rest;

	mapping->range.start = strtoull(line, &rest, 16);
	mapping->range.end = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;
	if (strlen(rest) < sizeof(" rwxp"))
		return false;
	mapping->is_readable = rest[1] == 'r';
	mapping->is_writable = rest[2] == 'w';
	mapping->is_shared = rest[4] == 's';
	mapping->offset = strtoull(rest + 5, &rest, 16);
	major = (unsigned int)strtoul(rest, &rest, 16);
	minor = *rest == ':' ? (unsigned int)strtoul(rest + 1, &rest, 16) : 0;
	mapping->device = makedev(major, minor);
	mapping->inode = strtoull(rest, NULL, 10);
	return true;
}

bool maps_find(struct maps *maps, uint64_t address, struct mapping *mapping)
{
	int error = maps->lacks_queries ? -ENOTTY : query(maps->fd, address, mapping);
	char line[128];

	if (!error || error == -ENOENT)
		return !error;
	maps->lacks_queries = true;
	while (maps->last.range.end <= address) {
		if (!read_line(maps, line, sizeof(line)) || !parse_line(line, &maps->last))
			return false;
	}
	*mapping = maps->last;
	return true;
}

bool maps_next(struct maps *maps, struct mapping *mapping, char *line, size_t size)
{
	return read_line(maps, line, size) && parse_line(line, mapping);
}
