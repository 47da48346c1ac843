#include "base/shm.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "base/sys.h"

/* Below this size, a locked mapping costs less than avoiding it would. */
#define SPARSE_SIZE (256 * 1024)

/* Of the 4096 that the whole system usually has. Other programs cannot do without theirs. */
#define MAX_SEGMENTS 1024

/* ThreadSanitizer does not see our system calls, and so not that pages were unmapped and reused. */
static void order_reuse(void)
{
#ifdef __SANITIZE_THREAD__
	static _Atomic uint32_t changes;

	changes++;
#endif
}

static void *map_whole(size_t size, int protection, int flags, int fd, uint64_t offset)
{
	long address = sys_call(mmap, NULL, size, protection, flags, fd, offset);

	order_reuse();
	return address < 0 ? NULL : u64_to_ptr(address);
}

/*
 * After mlockall(MCL_FUTURE), mmap() fills all that it maps, and counts it against RLIMIT_MEMLOCK.
 * A mapping that has been unlocked can grow without either.
 */
static void *map(size_t size, int protection, int flags, int fd, uint64_t offset)
{
	size_t page = (size_t)getpagesize();
	void *start, *whole;

	if (size < SPARSE_SIZE)
		return map_whole(size, protection, flags, fd, offset);
	start = map_whole(page, protection, flags, fd, offset);
	if (!start)
		return NULL;
	sys_call(munlock, start, page);
	whole = pages_grow(start, page, size);
	if (!whole)
		pages_free(start, page);
	return whole;
}

void *pages_alloc(size_t size)
{
	return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Only System V memory can be found again with no name, no descriptor and no privilege. */
void *pages_alloc_shared(size_t size)
{
	struct shm_info usage;
	long id = -ENOSPC, address;

	if (sys_call(shmctl, 0, SHM_INFO, &usage) >= 0 && usage.used_ids < MAX_SEGMENTS)
		id = sys_call(shmget, IPC_PRIVATE, size, 0600);
	if (id < 0)
		return pages_alloc(size);
	address = sys_call(shmat, id, NULL, 0);
	sys_call(shmctl, id, IPC_RMID, NULL);
	return address < 0 ? pages_alloc(size) : u64_to_ptr(address);
}

void pages_touch(void *memory, size_t size)
{
	uintptr_t start = (uintptr_t)memory & -(uintptr_t)getpagesize();

	sys_call(madvise, start, (uintptr_t)memory + size - start, MADV_POPULATE_WRITE);
}

void *pages_grow(void *pages, size_t size, size_t new_size)
{
	long address = sys_call(mremap, pages, size, new_size, MREMAP_MAYMOVE);

	return address < 0 ? NULL : u64_to_ptr(address);
}

void pages_free(const void *pages, size_t size)
{
	order_reuse();
	if (pages)
		sys_call(munmap, pages, size);
}

static int create(const char *name, uint64_t size, int seals)
{
	int fd = (int)sys_call(memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int error;

	if (fd < 0)
		return fd;
	error = (int)sys_call(ftruncate, fd, size);
	if (!error)
		error = (int)sys_call(fcntl, fd, F_ADD_SEALS, seals);
	if (error) {
		sys_close(fd);
		return error;
	}
	return fd;
}

int shm_create(const char *name, size_t size)
{
	return create(name, size, F_SEAL_SHRINK | F_SEAL_GROW);
}

int shm_create_growing(const char *name, uint64_t size)
{
	return create(name, size, F_SEAL_SHRINK);
}

size_t shm_size(int fd)
{
	long seals = sys_call(fcntl, fd, F_GET_SEALS, 0);
	struct stat status;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || sys_fstat(fd, &status))
		return 0;
	return (size_t)status.st_size;
}

void *shm_map_at(int fd, uint64_t offset, size_t size, bool writable)
{
	size_t file_size = shm_size(fd);
	void *memory;

	if (file_size < offset || file_size - offset < size)
		return NULL;
	memory = map(size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, offset);
	if (memory) {
		sys_call(madvise, memory, size, MADV_DONTFORK);
		sys_call(madvise, memory, size, MADV_DONTDUMP);
	}
	return memory;
}

void *shm_map(int fd, size_t size, bool writable)
{
	return shm_map_at(fd, 0, size, writable);
}
