#include "device/memory/uaccess.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/maps.h"
#include "base/shm.h"
#include "base/sys.h"

/* Up to this size, faulting a range in is quicker than asking what is mapped there. */
#define SMALL_RANGE (256U * 1024)
/* Beyond this size, anonymous memory is left untouched: it may be far more than the machine has. */
#define HUGE_RANGE ((uint64_t)1 << 30)
/* One system call copies no more than 2 GiB. */
#define MAX_COPY ((size_t)1 << 30)

static bool avoids_kernel_copy;

static int populate(uint64_t address, uint64_t length, bool for_writing)
{
	return (int)sys_call(madvise, page_start(address), address + length - page_start(address),
			     for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

static bool copy_through_pipe(void *to, const void *from, size_t length)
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

/* Memfds, System V segments and shared anonymous memory are on a mount that has no size. */
static bool has_unlimited_room(dev_t device)
{
	static _Atomic dev_t unlimited;

	if (!unlimited) {
		int fd = (int)sys_call(memfd_create, "verbena-probe", MFD_CLOEXEC);
		struct stat status;

		if (fd >= 0 && !sys_fstat(fd, &status))
			unlimited = status.st_dev;
		sys_close(fd);
	}
	return device == unlimited;
}

/* Returns NULL, or why an access to @part of the file's @mapping would raise SIGBUS. */
static const char *file_fault(const struct mapping *mapping, struct range part, bool for_writing)
{
	bool has_room = has_unlimited_room(mapping->device);
	int error = has_room ? 0 : populate(part.start, range_length(part), for_writing);
	char byte;

	/* Before Linux 5.14, and in a device's mapping, each page has to be tried. */
	if (error == -EINVAL) {
		error = 0;
		for (uint64_t at = part.start; at < part.end && !error; at = page_end(at + 1))
			error = copy_through_pipe(&byte, u64_to_ptr(at), 1) ? 0 : -EFAULT;
	}
	if (!copy_through_pipe(&byte, u64_to_ptr(part.end - 1), 1) || error)
		return "is mapped beyond the end of its file, or its file system is full";
	return NULL;
}

static int check_mappings(struct maps *maps, struct range range, bool for_writing)
{
	for (struct mapping mapping; !range_is_empty(range); range.start = mapping.range.end) {
		const char *fault = NULL;

		if (!maps_find(maps, range.start, &mapping) || mapping.range.start > range.start)
			fault = "is not mapped";
		else if (for_writing ? !mapping.is_writable : !mapping.is_readable)
			fault = for_writing ? "is not writable" : "is not readable";
		else if (mapping.inode)
			fault = file_fault(&mapping, range_intersection(range, mapping.range),
					   for_writing);
		if (fault)
			return log_refusal(-EFAULT, RULE_MR_BAD_MEMORY,
					   "the memory at 0x%" PRIx64 " %s", range.start, fault);
	}
	return 0;
}

/* With no /proc or no spare descriptor, the only way to know is to fault all of it in. */
static int check_blindly(uint64_t address, uint64_t length, bool for_writing)
{
	uint64_t first = page_start(address);
	bool can_populate = !populate(first, 0, for_writing);

	if (sys_call(msync, first, address + length - first, MS_ASYNC) ||
	    (can_populate && populate(address, length, for_writing)))
		return log_refusal(-EFAULT, RULE_MR_BAD_MEMORY,
				   "the %" PRIu64 " bytes at 0x%" PRIx64 " are not accessible",
				   length, address);
	return 0;
}

int memory_check(uint64_t address, uint64_t length, bool for_writing)
{
	struct maps maps;
	int error;

	if (!length || (length <= SMALL_RANGE && !populate(address, length, for_writing)))
		return 0;
	if (!maps_open(&maps))
		return check_blindly(address, length, for_writing);
	error = check_mappings(&maps, (struct range){ address, address + length }, for_writing);
	maps_close(&maps);
	/*
	 * A cache that watches its regions by userfaultfd, as libfabric's can, counts on having no
	 * missing page there, and would never resolve the fault. The shared zero page will do.
	 */
	if (!error && length <= HUGE_RANGE)
		populate(address, length, false);
	return error;
}

int memory_prefetch(uint64_t address, uint64_t length, bool for_writing)
{
	return populate(address, length, for_writing) ? memory_check(address, length, for_writing) :
							0;
}

void memory_allow_kernel_copy(bool is_allowed)
{
	avoids_kernel_copy = !is_allowed;
}

bool memory_copy_safely(void *to, const void *from, size_t length)
{
	for (size_t done = 0, size; done < length; done += size) {
		const struct iovec local = { (char *)to + done, min_u64(length - done, MAX_COPY) };
		const struct iovec remote = { (char *)from + done, local.iov_len };
		long copied = avoids_kernel_copy ? -EPERM :
						   sys_call(process_vm_readv, gettid(), &local, 1L,
							    &remote, 1L, 0L);

		size = local.iov_len;
		if (copied < 0 && copied != -EFAULT)
			return copy_through_pipe(to, from, length);
		if ((size_t)copied != size)
			return false;
	}
	return true;
}

static bool write_in_order(bool (*copy)(void *, const void *, size_t), uint8_t *to,
			   const uint8_t *from, size_t length)
{
	size_t body = length - key_final_word_size(to, length);

	return (!body || copy(to, from, body)) && copy(to + body, from + body, length - body);
}

bool memory_write_safely(void *to, const void *from, size_t length)
{
	return write_in_order(memory_copy_safely, to, from, length);
}

static bool is_writable(void *word)
{
	uint32_t nobody = 0;

	/* This has the kernel add 0 to the word, atomically, and wake nobody. */
	return sys_call(futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
			FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) != -EFAULT;
}

/* The kernel has no 64-bit atomics to offer, and the page may go after it has been asked. */
bool memory_apply_safely(void *word, const struct atomic *atomic)
{
	const uint64_t faults = 1U << (SIGSEGV - 1) | 1U << (SIGBUS - 1);
	uint64_t blocked = 0;
	bool is_applied;

	if (!is_writable(word))
		return false;
	sys_call(rt_sigprocmask, SIG_UNBLOCK, &faults, &blocked, sizeof(faults));
	is_applied = atomic_try(word, atomic);
	if (blocked & faults)
		sys_call(rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof(blocked));
	return is_applied;
}

long memory_map_again(struct range pages)
{
	return sys_call(mremap, pages.start, 0L, range_length(pages), MREMAP_MAYMOVE, 0L);
}

/* @number is that of pread() or pwrite(). Like a debugger, it overrides a private mapping. */
static bool transfer_as_debugger(long number, const void *buffer, const void *memory, size_t length)
{
	int saved_errno = errno, fd = sys_open("/proc/thread-self/mem", O_RDWR);
	size_t done = 0;

	for (long count; fd >= 0 && done < length; done += (size_t)count) {
		count = syscall(number, fd, (const char *)buffer + done, length - done,
				(const char *)memory + done);
		if (count <= 0)
			break;
	}
	sys_close(fd);
	errno = saved_errno;
	return done == length;
}

bool memory_read_by_force(void *to, const void *from, size_t length)
{
	return transfer_as_debugger(SYS_pread64, to, from, length);
}

/* Nothing overrides a shared mapping, but a second one can have a protection of its own. */
static bool copy_through_alias(void *to, const void *from, size_t length, copy_function *copy)
{
	struct range pages = pages_of((uintptr_t)to, length);
	long alias = memory_map_again(pages);
	bool is_copied;

	if (alias < 0)
		return false;
	is_copied = !sys_call(mprotect, alias, range_length(pages), PROT_READ | PROT_WRITE) &&
		    try_copy(u64_to_ptr(alias + ((uintptr_t)to - pages.start)), from, length, copy);
	pages_free(u64_to_ptr(alias), range_length(pages));
	return is_copied;
}

static bool find_mapping(const void *address, struct mapping *mapping)
{
	struct maps maps;
	bool is_found = maps_open(&maps) && maps_find(&maps, (uintptr_t)address, mapping);

	maps_close(&maps);
	return is_found && mapping->range.start <= (uintptr_t)address;
}

static bool write_as_debugger(void *to, const void *from, size_t length)
{
	return transfer_as_debugger(SYS_pwrite64, from, to, length);
}

bool memory_write_by_force(void *to, const void *from, size_t length)
{
	for (size_t done = 0, size; done < length; done += size) {
		const uint8_t *in = (const uint8_t *)from + done;
		uint8_t *out = (uint8_t *)to + done;
		struct mapping mapping;

		if (!find_mapping(out, &mapping))
			return false;
		size = min_u64(length - done, mapping.range.end - (uintptr_t)out);
		if (!(mapping.is_shared ? copy_through_alias(out, in, size, key_copy_in_order) :
					  write_in_order(write_as_debugger, out, in, size)))
			return false;
	}
	return true;
}

bool memory_apply_by_force(void *word, const struct atomic *atomic)
{
	/* The program cannot write to the word, so only another lane could come in between. */
	static struct lock lock;
	struct mapping mapping;
	uint64_t value;
	bool is_applied;

	if (!find_mapping(word, &mapping))
		return false;
	if (mapping.is_shared)
		return copy_through_alias(word, atomic, sizeof(value), atomic_apply);
	lock_acquire(&lock);
	is_applied = memory_read_by_force(&value, word, sizeof(value)) &&
		     atomic_try(&value, atomic) && write_as_debugger(word, &value, sizeof(value));
	lock_release(&lock);
	return is_applied;
}
