#include "base/attachment.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "base/maps.h"
#include "base/shm.h"
#include "base/sys.h"

/* For the whole process: an eighth of the usual vm.max_map_count. */
#define MAX_PIECES 8192

#define LARGEST_PAGE ((uint64_t)1 << 30)
#define STACK_SIZE ((size_t)128 * 1024)

/* The kernel splits a mapping of huge pages only between them. */
static const uint64_t page_sizes[] = { 4096, (uint64_t)2 << 20, LARGEST_PAGE };

static _Atomic uint32_t piece_count;

struct job {
	struct attachment *attachment;
	pid_t thread;
	struct range bytes;
	bool is_writable;
	struct range reserved; /* For an attachment of several pieces. */
	bool has_succeeded;
};

static void unmap(struct range pages)
{
	if (!range_is_empty(pages))
		pages_free(u64_to_ptr(pages.start), range_length(pages));
}

/* Opening a device or a FIFO that has taken the name could have effects, so this looks first. */
static int open_if_mapped(const struct job *job, int directory, const char *path,
			  const struct mapping *mapping)
{
	int place = (int)sys_call(openat, directory, path, O_PATH | O_CLOEXEC), fd = -ENOENT;
	struct stat status;
	char again[48];

	if (place < 0)
		return place;
	snprintf(again, sizeof(again), "/proc/thread-self/fd/%d", place);
	if (!sys_fstat(place, &status) && S_ISREG(status.st_mode) &&
	    status.st_dev == mapping->device && status.st_ino == mapping->inode)
		fd = sys_open(again, (job->is_writable ? O_RDWR : O_RDONLY) | O_NONBLOCK);
	sys_close(place);
	return fd;
}

static bool links_to(int directory, const char *link, const char *name)
{
	char target[PATH_MAX];
	long length = sys_call(readlinkat, directory, link, target, sizeof(target));

	return length == (long)strlen(name) && !memcmp(target, name, (size_t)length);
}

/* For a memfd, or a file that has been removed. */
static int open_by_descriptor(const struct job *job, const char *name,
			      const struct mapping *mapping)
{
	_Alignas(struct dirent64) char entries[2048];
	int directory, fd = -ENOENT;
	long size;

	snprintf(entries, sizeof(entries), "/proc/%d/fd", job->thread);
	directory = sys_open(entries, O_RDONLY | O_DIRECTORY);
	while (fd < 0 && (size = sys_call(getdents64, directory, entries, sizeof(entries))) > 0) {
		const struct dirent64 *entry;

		for (long at = 0; at < size && fd < 0; at += entry->d_reclen) {
			entry = (const void *)(entries + at);
			if (links_to(directory, entry->d_name, name))
				fd = open_if_mapped(job, directory, entry->d_name, mapping);
		}
	}
	sys_close(directory);
	return fd;
}

/* Anyone may read @link, which gives @name, but following it takes a privilege. */
static int open_file(const struct job *job, const char *link, const char *name,
		     const struct mapping *mapping)
{
	int fd = open_if_mapped(job, AT_FDCWD, link, mapping);
	char path[PATH_MAX + 32];

	snprintf(path, sizeof(path), "/proc/%d/root%s", job->thread, name);
	if (fd < 0)
		fd = open_if_mapped(job, AT_FDCWD, path, mapping);
	return fd < 0 ? open_by_descriptor(job, name, mapping) : fd;
}

/* With no access as yet, which keeps mlockall(MCL_FUTURE) from filling it. */
static bool map_file(int fd, const struct mapping *mapping, struct attachment *piece)
{
	uint64_t length = range_length(mapping->range);
	long start = fd < 0 ? fd :
			      sys_call(mmap, NULL, length, PROT_NONE, MAP_SHARED | MAP_NORESERVE,
				       fd, mapping->offset);

	sys_close(fd);
	if (start < 0)
		return false;
	piece->pages = (struct range){ start, start + length };
	piece->shift = start - mapping->range.start;
	return true;
}

static bool shares_ipc_namespace(pid_t thread)
{
	struct stat ours, theirs;
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/ns/ipc", thread);
	return !sys_call(newfstatat, AT_FDCWD, "/proc/thread-self/ns/ipc", &ours, 0) &&
	       !sys_call(newfstatat, AT_FDCWD, path, &theirs, 0) && ours.st_ino == theirs.st_ino;
}

static bool find_mapping(pid_t thread, uint64_t address, struct mapping *mapping)
{
	struct maps maps;
	bool is_found = maps_open_of(&maps, thread) && maps_find(&maps, address, mapping);

	maps_close(&maps);
	return is_found && mapping->range.start <= address;
}

/* A segment's inode is its id, and Linux attaches it even after IPC_RMID. */
static bool map_segment(const struct job *job, const struct mapping *mapping,
			struct attachment *piece)
{
	int flags = job->is_writable ? 0 : SHM_RDONLY;
	long start = shares_ipc_namespace(job->thread) ?
			     sys_call(shmat, mapping->inode, NULL, flags) :
			     -ENOENT;
	struct mapping ours;

	if (start < 0)
		return false;
	if (!find_mapping(gettid(), start, &ours) || ours.device != mapping->device ||
	    mapping->offset + range_length(mapping->range) > range_length(ours.range)) {
		sys_call(shmdt, start);
		return false;
	}
	piece->pages = ours.range;
	piece->shift = start + mapping->offset - mapping->range.start;
	return true;
}

/* Unmaps the pages that have none of @wanted. */
static void trim(struct range *pages, struct range wanted)
{
	for (size_t i = 0; i < ARRAY_SIZE(page_sizes); i++) {
		uint64_t start = wanted.start & -page_sizes[i];
		uint64_t end = align_up(wanted.end, page_sizes[i]);

		if (start > pages->start && !sys_call(munmap, pages->start, start - pages->start))
			pages->start = start;
		if (end < pages->end && !sys_call(munmap, end, pages->end - end))
			pages->end = end;
	}
}

/* Maps the job's part of one of the other's mappings, anywhere. */
static bool map_piece(const struct job *job, const struct mapping *mapping,
		      struct attachment *piece)
{
	struct range part = range_intersection(job->bytes, mapping->range);
	char link[80], name[PATH_MAX] = "";
	uint64_t length;

	snprintf(link, sizeof(link), "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, job->thread,
		 mapping->range.start, mapping->range.end);
	if (sys_call(readlinkat, AT_FDCWD, link, name, sizeof(name) - 1) < 0 ||
	    !(strncmp(name, "/SYSV", strlen("/SYSV")) ?
		      map_file(open_file(job, link, name, mapping), mapping, piece) :
		      map_segment(job, mapping, piece)))
		return false;
	trim(&piece->pages, (struct range){ part.start + piece->shift, part.end + piece->shift });
	length = range_length(piece->pages);
	sys_call(munlock, piece->pages.start, length);
	sys_call(madvise, piece->pages.start, length, MADV_DONTDUMP);
	if (!sys_call(madvise, piece->pages.start, length, MADV_DONTFORK) &&
	    !sys_call(mprotect, piece->pages.start, length,
		      PROT_READ | (job->is_writable ? PROT_WRITE : 0)))
		return true;
	unmap(piece->pages);
	return false;
}

/* Makes room for all pieces, where pages of any size are aligned as in the other process. */
static bool reserve(struct job *job)
{
	uint64_t first = job->bytes.start & -LARGEST_PAGE;
	uint64_t length = align_up(job->bytes.end, LARGEST_PAGE) - first + LARGEST_PAGE;
	long start = sys_call(mmap, NULL, length, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);

	if (start < 0)
		return false;
	job->reserved = (struct range){ start, start + length };
	job->attachment->shift = align_up(start, LARGEST_PAGE) - first;
	return true;
}

/* Makes @piece, which ends where the other has @end, part of the attachment; or unmaps it. */
static bool add_piece(struct job *job, const struct attachment *piece, uint64_t end)
{
	struct attachment *whole = job->attachment;
	uint64_t length = range_length(piece->pages), place = piece->pages.start;

	if (!whole->pieces && end >= job->bytes.end) {
		whole->shift = piece->shift;
	} else {
		bool has_room = whole->pieces || reserve(job);

		place += whole->shift - piece->shift;
		if (!has_room || sys_call(mremap, piece->pages.start, length, length,
					  MREMAP_MAYMOVE | MREMAP_FIXED, place) < 0) {
			unmap(piece->pages);
			return false;
		}
	}
	if (!whole->pieces++)
		whole->pages.start = place;
	whole->pages.end = place + length;
	piece_count++;
	return true;
}

static bool add_pieces(struct job *job, struct maps *maps)
{
	struct attachment piece;
	struct mapping mapping;

	for (uint64_t next = job->bytes.start; next < job->bytes.end; next = mapping.range.end) {
		if (piece_count >= MAX_PIECES || !maps_find(maps, next, &mapping) ||
		    mapping.range.start > next || !mapping.is_shared ||
		    !map_piece(job, &mapping, &piece) || !add_piece(job, &piece, mapping.range.end))
			return false;
	}
	return true;
}

/* Closing any descriptor of a file ends the record locks that were taken through its table. */
static int run_with_own_descriptors(void *argument)
{
	struct job *job = argument;
	struct maps maps;

	if (sys_call(close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) || !maps_open_of(&maps, job->thread))
		return 0;
	job->has_succeeded = add_pieces(job, &maps);
	maps_close(&maps);
	return 0;
}

/* Unlike clone(), no sanitizer stands in for this name. */
int __clone(int (*run)(void *), void *stack, int flags, void *argument, ...);

/* The thread borrows our thread-local variables while we wait, since a real one needs malloc(). */
static void run_in_thread(struct job *job)
{
	const int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
			  CLONE_SYSVSEM | CLONE_VFORK;
	uint64_t all_signals = UINT64_MAX, blocked;
	char *stack = pages_alloc(STACK_SIZE);
	int saved_errno = errno;

	if (!stack)
		return;
	sys_call(rt_sigprocmask, SIG_SETMASK, &all_signals, &blocked, sizeof(blocked));
	__clone(run_with_own_descriptors, stack + STACK_SIZE, flags, job);
	sys_call(rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof(blocked));
	pages_free(stack, STACK_SIZE);
	errno = saved_errno;
}

bool attachment_open(struct attachment *attachment, pid_t thread, struct range bytes,
		     bool is_writable)
{
	struct job job = { attachment, thread, bytes, .is_writable = is_writable };
	struct mapping first;

	*attachment = (struct attachment){ 0 };
	if (!find_mapping(thread, bytes.start, &first) || !first.is_shared)
		return false;
	run_in_thread(&job);
	if (!attachment->pieces) {
		unmap(job.reserved);
	} else if (!range_is_empty(job.reserved)) {
		unmap((struct range){ job.reserved.start, attachment->pages.start });
		unmap((struct range){ attachment->pages.end, job.reserved.end });
	}
	if (!job.has_succeeded)
		attachment_close(attachment);
	return job.has_succeeded;
}

void attachment_close(struct attachment *attachment)
{
	if (!attachment->pieces)
		return;
	unmap(attachment->pages);
	piece_count -= attachment->pieces;
	*attachment = (struct attachment){ 0 };
}
