#include "device/memory/uaccess.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/log.h"
#include "base/sys.h"

/* Up to this size, faulting a range in is quicker than asking what is mapped there. */
#define SMALL_RANGE (256U * 1024)

struct mapping {
	uint64_t start;
	uint64_t end;
	bool is_readable;
	bool is_writable;
	bool has_file;
};

/* The argument of PROCMAP_QUERY, which Linux has had since 6.11. */
struct map_query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, offset, inode;
	uint32_t device[2], name_size, build_id_size;
	uint64_t name, build_id;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)

/* /proc/self/maps, read forwards through a fixed buffer. */
struct maps {
	int fd;
	bool lacks_queries;
	size_t next;
	size_t size;
	char text[4096];
};

static uint64_t page_start(uint64_t address)
{
	return address & ~((uint64_t)getpagesize() - 1);
}

static int populate(uint64_t address, uint64_t length, bool for_writing)
{
	return (int)sys_call(madvise, page_start(address), address + length - page_start(address),
			     for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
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

static bool parse_mapping(const char *line, struct mapping *mapping)
{
	char *rest;

	mapping->start = strtoull(line, &rest, 16);
	mapping->end = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;
	if (strlen(rest) < sizeof(" rwxp"))
		return false;
	mapping->is_readable = rest[1] == 'r';
	mapping->is_writable = rest[2] == 'w';
	mapping->has_file = !strstr(rest, " 00:00 0");
	return true;
}

/* Finds the mapping that holds @address, which is above that of the last call. */
static bool find_mapping(struct maps *maps, uint64_t address, struct mapping *mapping)
{
	struct map_query query = { .size = sizeof(query), .address = address };
	long error = maps->lacks_queries ? -ENOTTY : sys_call(ioctl, maps->fd, MAP_QUERY, &query);
	char line[128];

	if (!error || error == -ENOENT) {
		*mapping = (struct mapping){ query.start, query.end, query.permissions & 1,
					     query.permissions & 2, query.inode };
		return !error;
	}
	maps->lacks_queries = true;
	while (read_line(maps, line, sizeof(line)) && parse_mapping(line, mapping)) {
		if (address < mapping->end)
			return address >= mapping->start;
	}
	return false;
}

/* A mapping may reach beyond the end of its file, and an access there raises SIGBUS. */
static bool is_backed(uint64_t address)
{
	char byte;

	return memory_copy_through_pipe(&byte, u64_to_ptr(address), 1);
}

static int check_mappings(int fd, uint64_t address, uint64_t end, bool for_writing)
{
	struct maps maps = { .fd = fd };
	struct mapping mapping;

	for (; address < end; address = mapping.end) {
		const char *fault = NULL;

		if (!find_mapping(&maps, address, &mapping))
			fault = "is not mapped";
		else if (for_writing ? !mapping.is_writable : !mapping.is_readable)
			fault = for_writing ? "is not writable" : "is not readable";
		else if (mapping.has_file && !is_backed(min_u64(end, mapping.end) - 1))
			fault = "is mapped beyond the end of its file";
		if (fault)
			return log_refusal(-EFAULT, RULE_MR_BAD_MEMORY,
					   "the memory at 0x%" PRIx64 " %s", address, fault);
	}
	return 0;
}

/* With no /proc or no spare descriptor, permissions can be seen only at the two ends. */
static int check_blindly(uint64_t address, uint64_t length, bool for_writing)
{
	uint64_t first = page_start(address), last = page_start(address + length - 1);
	bool can_populate = !populate(first, 0, for_writing);

	if (sys_call(msync, first, address + length - first, MS_ASYNC) ||
	    (can_populate && (populate(first, 1, for_writing) || populate(last, 1, for_writing))))
		return log_refusal(-EFAULT, RULE_MR_BAD_MEMORY,
				   "the %" PRIu64 " bytes at 0x%" PRIx64 " are not accessible",
				   length, address);
	return 0;
}

int memory_check(uint64_t address, uint64_t length, bool for_writing)
{
	int fd, error;

	if (!length || (length <= SMALL_RANGE && !populate(address, length, for_writing)))
		return 0;
	fd = sys_open("/proc/thread-self/maps", O_RDONLY);
	if (fd < 0)
		return check_blindly(address, length, for_writing);
	error = check_mappings(fd, address, address + length, for_writing);
	sys_close(fd);
	return error;
}

int memory_prefetch(uint64_t address, uint64_t length, bool for_writing)
{
	return populate(address, length, for_writing) ? memory_check(address, length, for_writing) :
							0;
}

bool memory_copy_through_pipe(void *to, const void *from, size_t length)
{
	size_t done = 0;
	int ends[2];

	/* A pipe that was kept could be closed by the host, or shared with its children. */
	if (sys_call(pipe2, ends, O_CLOEXEC | O_NONBLOCK))
		return log_fail(false, "no descriptor is free for a copy that may fault");
	while (done < length) {
		ssize_t count = sys_write(ends[1], (const char *)from + done, length - done);

		if (count <= 0 || sys_read(ends[0], (char *)to + done, (size_t)count) != count)
			break;
		done += (size_t)count;
	}
	sys_close(ends[0]);
	sys_close(ends[1]);
	return done == length;
}

bool memory_copy_safely(void *to, const void *from, size_t length)
{
	const struct iovec local = { to, length }, remote = { (void *)from, length };
	long copied = sys_call(process_vm_readv, gettid(), &local, 1L, &remote, 1L, 0L);

	if (copied >= 0 || copied == -EFAULT)
		return (size_t)copied == length;
	return memory_copy_through_pipe(to, from, length);
}

/* @address is aligned, and the range lies within one page. */
static bool is_writable(void *address, size_t length)
{
	uint32_t nobody = 0;

	/* This has the kernel add 0 to the word, atomically, and wake nobody. */
	return sys_call(futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address,
			FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) != -EFAULT;
}

static bool write_in_order(bool (*copy)(void *, const void *, size_t), uint8_t *to,
			   const uint8_t *from, size_t length)
{
	size_t body = length - key_final_word_size(to, length);

	return (!body || copy(to, from, body)) && copy(to + body, from + body, length - body);
}

static bool write_safely(void *to, const void *from, size_t length)
{
	return write_in_order(memory_copy_safely, to, from, length);
}

static bool write_through_pipe(void *to, const void *from, size_t length)
{
	return write_in_order(memory_copy_through_pipe, to, from, length);
}

void memory_serve_keys(struct key_table *table, bool may_use_kernel_copy)
{
	table->read_safely = may_use_kernel_copy ? memory_copy_safely : memory_copy_through_pipe;
	table->write_safely = may_use_kernel_copy ? write_safely : write_through_pipe;
	table->is_writable = is_writable;
}
