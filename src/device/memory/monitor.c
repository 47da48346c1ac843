#include "device/memory/monitor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "base/maps.h"
#include "base/sys.h"
#include "device/memory/retain.h"

/* Since Linux 5.18 and 6.13. */
#define ADVICE_DONTNEED_LOCKED 24
#define ADVICE_GUARD_INSTALL 102

struct call {
	long number;
	const uint64_t *argument;
	struct release release;
};

/* The calls that this thread makes meanwhile are the program's, or deal with the index themselves.
 */
static _Thread_local bool is_handling __attribute__((tls_model("initial-exec")));

static long execute(const struct call *call)
{
	const uint64_t *a = call->argument;
	int saved_errno = errno;
	long result = syscall(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);

	if (result == -1)
		result = -errno;
	errno = saved_errno;
	return result;
}

/* Empty where the kernel will refuse the address. */
static struct range pages_at(uint64_t address, uint64_t length)
{
	return pages_of(address, address == page_start(address) ? length : 0);
}

static bool begin(struct call *call)
{
	struct memory_event event = { .kind = MEMORY_RELEASED };

	OBSERVE(memory_access, &event);
	call->release.stack = event.stack;
	return pins_lock();
}

static void end(const struct call *call, bool has_succeeded)
{
	if (has_succeeded)
		retain_commit(call->release);
	else
		retain_undo();
	pins_unlock();
}

static long execute_unmapping(struct call *call, struct range pages)
{
	long result;

	if (!pins_overlap(pages) || !begin(call))
		return execute(call);
	retain(pages, LOSS_OF_MAPPING);
	result = execute(call);
	end(call, result >= 0);
	return result;
}

/* If a region thinks that it has these fresh pages, its own went in a way that we did not see. */
static long note_new_mapping(long address, uint64_t length)
{
	struct range pages = pages_at(address, address < 0 ? 0 : length);

	if (pins_overlap(pages) && pins_lock()) {
		pins_lose(pages, (struct release){ 0 });
		pins_unlock();
	}
	return address;
}

static long on_munmap(struct call *call)
{
	return execute_unmapping(call, pages_at(call->argument[0], call->argument[1]));
}

static long on_mmap(struct call *call)
{
	uint64_t length = call->argument[1], flags = call->argument[3];

	if (flags & MAP_FIXED && !(flags & MAP_FIXED_NOREPLACE))
		return execute_unmapping(call, pages_at(call->argument[0], length));
	return note_new_mapping(execute(call), length);
}

/* Pages that move stay the region's, as on hardware, where a peer's WRITE follows them. */
static long on_mremap(struct call *call)
{
	uint64_t address = call->argument[0], old_length = page_end(call->argument[1]);
	uint64_t length = page_end(call->argument[2]), common = min_u64(old_length, length);
	struct range staying = pages_at(address, common);
	struct range cut = pages_at(address + common, length ? old_length - common : 0);
	struct range replaced =
		pages_at(call->argument[4], call->argument[3] & MREMAP_FIXED ? length : 0);
	long result;

	if (!(pins_overlap(staying) || pins_overlap(cut) || pins_overlap(replaced)) ||
	    !begin(call)) {
		result = execute(call);
		if ((uint64_t)result != address)
			return note_new_mapping(result, length);
		note_new_mapping(result + (long)common, length - common);
		return result;
	}
	pins_suspend(staying);
	retain(cut, LOSS_OF_MAPPING);
	retain(replaced, LOSS_OF_MAPPING);
	result = execute(call);
	if (result < 0) {
		retain_undo();
	} else {
		uint64_t fresh = (uint64_t)result == address ? common : 0;

		retain_commit(call->release);
		pins_lose(pages_at(result + fresh, length - fresh), (struct release){ 0 });
		if ((uint64_t)result != address)
			pins_move(staying, result, EXTENT_MOVED, call->release);
	}
	pins_resume(staying);
	pins_unlock();
	return result;
}

/* The call returns the break, whether or not it has changed that. */
static long on_brk(struct call *call)
{
	uint64_t wanted = call->argument[0], now = (uint64_t)sys_call(brk, 0L);
	struct range cut = { page_end(wanted), wanted ? page_end(now) : 0 };
	long result;

	if (!pins_overlap(cut) || !begin(call)) {
		result = execute(call);
		if ((uint64_t)result > page_end(now))
			note_new_mapping((long)page_end(now), result - page_end(now));
		return result;
	}
	retain(cut, LOSS_OF_MAPPING);
	result = execute(call);
	end(call, (uint64_t)result == wanted);
	return result;
}

static long on_shmat(struct call *call)
{
	uint64_t address = call->argument[1], flags = call->argument[2];
	struct shmid_ds segment;

	if (sys_call(shmctl, call->argument[0], IPC_STAT, &segment))
		return execute(call);
	if (flags & SHM_RND)
		address -= address % (uint64_t)SHMLBA;
	if (flags & SHM_REMAP)
		return execute_unmapping(call, pages_at(address, segment.shm_segsz));
	return note_new_mapping(execute(call), segment.shm_segsz);
}

static bool is_same_file(const struct mapping *a, const struct mapping *b)
{
	return a->device == b->device && a->inode == b->inode;
}

/* mprotect() may have divided the segment among several mappings. */
static long on_shmdt(struct call *call)
{
	struct range pages = { call->argument[0], call->argument[0] };
	struct mapping first, next;
	struct maps maps;

	if (maps_open(&maps) && maps_find(&maps, pages.start, &first) && first.is_shared) {
		while (maps_find(&maps, pages.end, &next) && next.range.start == pages.end &&
		       is_same_file(&next, &first) && next.offset == range_length(pages))
			pages.end = next.range.end;
	}
	maps_close(&maps);
	return execute_unmapping(call, pages);
}

static long execute_protecting(struct call *call, int protection)
{
	struct range pages = pages_at(call->argument[0], call->argument[1]);
	long result;

	if (!pins_overlap(pages) || !pins_lock())
		return execute(call);
	pins_suspend(pages);
	result = execute(call);
	/* Any other failure may have changed part of the range. */
	if (result == -EINVAL || (result && !(~protection & (PROT_READ | PROT_WRITE))))
		pins_resume(pages);
	else
		pins_protect(pages, result ? PROT_NONE : protection);
	pins_unlock();
	return result;
}

static long on_mprotect(struct call *call)
{
	return execute_protecting(call, (int)call->argument[2]);
}

/* Each thread has rights of its own to a protection key, and ours has none. */
static long on_pkey_mprotect(struct call *call)
{
	return execute_protecting(call,
				  (int)call->argument[3] > 0 ? PROT_NONE : (int)call->argument[2]);
}

/* The pages that a call takes out of a file. */
struct file_cut {
	struct mapping file;
	struct range offsets;
};

/* Returns whether regions hold any of them, in whatever mapping. With @retains, keeps those. */
static bool scan_file(const struct file_cut *cut, bool retains)
{
	struct mapping mapping = { 0 };
	bool is_held = false;
	struct maps maps;

	if (range_is_empty(cut->offsets) || !maps_open(&maps))
		return false;
	while (maps_find(&maps, mapping.range.end, &mapping)) {
		uint64_t shift = mapping.range.start - mapping.offset;
		struct range part = range_intersection(
			cut->offsets, (struct range){ mapping.offset, mapping.range.end - shift });
		struct range pages = { part.start + shift, part.end + shift };

		if (!is_same_file(&mapping, &cut->file) || range_is_empty(part) ||
		    !pins_overlap(pages))
			continue;
		is_held = true;
		if (retains)
			retain(pages, LOSS_OF_FILE_PAGES);
	}
	maps_close(&maps);
	return is_held;
}

/* A page of which part stays is zeroed in place, where hardware would see that too. */
static long execute_cutting(struct call *call, const struct stat *status, uint64_t start,
			    uint64_t end_offset)
{
	const struct file_cut cut = {
		.file = { .device = status->st_dev, .inode = status->st_ino },
		.offsets = { page_end(start),
			     min_u64(page_start(end_offset), page_end((uint64_t)status->st_size)) },
	};
	long result;

	if (!S_ISREG(status->st_mode) || (int64_t)start < 0 || !scan_file(&cut, false) ||
	    !begin(call))
		return execute(call);
	scan_file(&cut, true);
	result = execute(call);
	end(call, !result);
	return result;
}

static long on_truncate(struct call *call)
{
	struct stat status = { 0 };

	if (call->number == SYS_ftruncate)
		sys_fstat((int)call->argument[0], &status);
	else
		sys_call(newfstatat, AT_FDCWD, call->argument[0], &status, 0);
	return execute_cutting(call, &status, call->argument[1], UINT64_MAX);
}

static long on_fallocate(struct call *call)
{
	uint64_t mode = call->argument[1], start = call->argument[2];
	struct stat status;

	if (sys_fstat((int)call->argument[0], &status))
		return execute(call);
	if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return execute_cutting(call, &status, start, start + call->argument[3]);
	if (mode & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE))
		return execute_cutting(call, &status, start, UINT64_MAX);
	return execute(call);
}

/* Like scan_file(), for the files that are mapped at @pages. */
static bool scan_mapped_files(struct range pages, bool retains)
{
	bool is_held = false;
	struct file_cut cut;
	struct maps maps;

	if (!maps_open(&maps))
		return false;
	while (!range_is_empty(pages) && maps_find(&maps, pages.start, &cut.file)) {
		struct range part = range_intersection(pages, cut.file.range);
		uint64_t shift = cut.file.range.start - cut.file.offset;

		cut.offsets = (struct range){ part.start - shift, part.end - shift };
		if (cut.file.is_shared && !range_is_empty(part))
			is_held |= scan_file(&cut, retains);
		pages.start = cut.file.range.end;
	}
	maps_close(&maps);
	return is_held;
}

/* The kernel will refuse to discard locked pages, but moving them would unlock them. */
static bool is_locked(struct range pages)
{
	return sys_call(msync, pages.start, range_length(pages), MS_INVALIDATE) == -EBUSY;
}

static long on_madvise(struct call *call)
{
	struct range pages = pages_at(call->argument[0], call->argument[1]);
	int advice = (int)call->argument[2];
	bool discards = advice == MADV_DONTNEED || advice == MADV_FREE ||
			advice == ADVICE_DONTNEED_LOCKED || advice == ADVICE_GUARD_INSTALL;
	long result;

	if (advice == MADV_REMOVE && scan_mapped_files(pages, false) && begin(call))
		scan_mapped_files(pages, true);
	else if (discards && pins_overlap(pages) &&
		 (advice == ADVICE_DONTNEED_LOCKED || !is_locked(pages)) && begin(call))
		retain(pages, LOSS_OF_PRIVATE_PAGES);
	else
		return execute(call);
	result = execute(call);
	/* With ENOMEM the range has holes, and the advice has been followed in the rest. */
	end(call, !result || result == -ENOMEM);
	return result;
}

static const struct handler {
	const char *name;
	long (*handle)(struct call *call);
} handlers[] = {
	[SYS_brk] = { "brk", on_brk },
	[SYS_fallocate] = { "fallocate", on_fallocate },
	[SYS_ftruncate] = { "ftruncate", on_truncate },
	[SYS_madvise] = { "madvise", on_madvise },
	[SYS_mmap] = { "mmap", on_mmap },
	[SYS_mprotect] = { "mprotect", on_mprotect },
	[SYS_mremap] = { "mremap", on_mremap },
	[SYS_munmap] = { "munmap", on_munmap },
	[SYS_pkey_mprotect] = { "pkey_mprotect", on_pkey_mprotect },
	[SYS_shmat] = { "shmat", on_shmat },
	[SYS_shmdt] = { "shmdt", on_shmdt },
	[SYS_truncate] = { "truncate", on_truncate },
};

bool monitor_wants(long number)
{
	return (size_t)number < ARRAY_SIZE(handlers) && handlers[number].handle && pins_exist();
}

long monitor_call(long number, const long arguments[SYSCALL_ARGUMENTS])
{
	struct call call = { .number = number, .argument = (const uint64_t *)arguments };
	bool was_handling = is_handling;
	int saved_errno = errno;
	long result;

	is_handling = true;
	if (monitor_wants(number)) {
		call.release.call = handlers[number].name;
		result = handlers[number].handle(&call);
	} else {
		result = execute(&call);
	}
	is_handling = was_handling;
	errno = saved_errno;
	return result;
}

/* A reservation that is in such a place too stays there, where it makes accesses fail. */
static long move_out_of_reach(long address, uint64_t length)
{
	long place;

	do
		place = sys_call(mmap, NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
				 0L);
	while (place >= 0 && pins_overlap(pages_at(place, length)));
	if (place >= 0)
		place = sys_call(mremap, address, length, length, MREMAP_MAYMOVE | MREMAP_FIXED,
				 place);
	return place < 0 ? address : place;
}

/* The length of the mapping that the call has made where the kernel chose, or else 0. */
static uint64_t length_placed(long number, const long arguments[SYSCALL_ARGUMENTS], long result)
{
	struct shmid_ds segment;

	if (number == SYS_mmap && !(arguments[3] & MAP_FIXED))
		return (uint64_t)arguments[1];
	if (number == SYS_mremap && result != arguments[0] && !(arguments[3] & MREMAP_FIXED))
		return (uint64_t)arguments[2];
	if (number == SYS_shmat && !arguments[1] &&
	    !sys_call(shmctl, arguments[0], IPC_STAT, &segment))
		return segment.shm_segsz;
	return 0;
}

long monitor_own_result(long number, const long arguments[SYSCALL_ARGUMENTS], long result)
{
	uint64_t length =
		result == -1 || is_handling ? 0 : length_placed(number, arguments, result);

	if (!length || !pins_overlap(pages_at(result, length)))
		return result;
	is_handling = true;
	result = move_out_of_reach(result, length);
	is_handling = false;
	return result;
}
