#include "base/shm.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/sys.h"

static void *map(size_t size, int protection, int flags, int fd)
{
	long address = sys_call(mmap, NULL, size, protection, flags, fd, 0L);

	return address < 0 ? NULL : u64_to_ptr(address);
}

void *pages_alloc(size_t size)
{
	return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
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
	if (pages)
		sys_call(munmap, pages, size);
}

int shm_create(const char *name, size_t size)
{
	int fd = (int)sys_call(memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int error;

	if (fd < 0)
		return fd;
	error = (int)sys_call(ftruncate, fd, size);
	if (!error)
		error = (int)sys_call(fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
	if (error) {
		sys_close(fd);
		return error;
	}
	return fd;
}

void shm_forbid_new_writers(int fd)
{
	/* Before Linux 5.1 this fails, and only their read-only mappings keep others out. */
	sys_call(fcntl, fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
}

size_t shm_size(int fd)
{
	long seals = sys_call(fcntl, fd, F_GET_SEALS, 0);
	struct stat status;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || sys_fstat(fd, &status))
		return 0;
	return (size_t)status.st_size;
}

void *shm_map(int fd, size_t size, bool writable)
{
	void *memory;

	if (shm_size(fd) < size)
		return NULL;
	memory = map(size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd);
	if (memory) {
		sys_call(madvise, memory, size, MADV_DONTFORK);
		sys_call(madvise, memory, size, MADV_DONTDUMP);
	}
	return memory;
}
