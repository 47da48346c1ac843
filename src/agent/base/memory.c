#include "agent/base/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>

static uint64_t file_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) ? INT64_MAX : min_u64(limit.rlim_cur, INT64_MAX);
}

static int open_memory(struct fabric_memory *memory, int fd, uint64_t records_room)
{
	struct records records;
	int error = records_open(&records, fd, records_room);

	if (error)
		return error;
	*memory = (struct fabric_memory){
		.file = { .fd = fd, .size = SHM_ALIGN(shm_size(fd)), .users = 2 },
		.latest = &memory->file,
		.file_limit = file_limit(),
		.records = records,
	};
	return 0;
}

int memory_create(struct fabric_memory *memory)
{
	uint64_t room = records_room(file_limit());
	int fd = shm_create_growing(FABRIC_FILE_NAME, RECORDS_OFFSET + room);
	int error = fd < 0 ? fd : open_memory(memory, fd, room);

	if (error)
		sys_close(fd);
	return error;
}

int memory_adopt(struct fabric_memory *memory, int fd)
{
	return open_memory(memory, fd, 0);
}

/* The fabric's own file has one user more, and so never gets that far. */
static void put_file(struct memory_file *file)
{
	if (--file->users)
		return;
	sys_close(file->fd);
	free(file);
}

void memory_close(struct fabric_memory *memory)
{
	if (!memory->latest)
		return;
	if (memory->latest != &memory->file)
		put_file(memory->latest);
	records_close(&memory->records);
	sys_close(memory->file.fd);
	memory->latest = NULL;
}

static int add_file(struct fabric_memory *memory)
{
	struct memory_file *file = malloc(sizeof(*file));
	int fd = file ? shm_create_growing(FABRIC_FILE_NAME, 0) : -ENOMEM;

	if (fd < 0) {
		free(file);
		return fd;
	}
	*file = (struct memory_file){ .fd = fd, .users = 1 };
	put_file(memory->latest);
	memory->latest = file;
	memory->records.counts->is_incomplete = true;
	return 0;
}

int extent_alloc(struct fabric_memory *memory, uint64_t size, struct extent *extent)
{
	struct memory_file *file;
	int error = 0;

	size = SHM_ALIGN(size);
	if (size > memory->file_limit)
		return -EFBIG;
	if (memory->latest->size > memory->file_limit - size)
		error = add_file(memory);
	if (error)
		return error;
	file = memory->latest;
	if (ftruncate(file->fd, (off_t)(file->size + size)))
		return -errno;
	*extent = (struct extent){ file, { file->size, size } };
	file->size += size;
	file->users++;
	return 0;
}

struct extent extent_restore(struct fabric_memory *memory, struct file_extent place)
{
	memory->file.users++;
	return (struct extent){ &memory->file, place };
}

void extent_free(struct extent *extent)
{
	fallocate(extent->file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		  (off_t)extent->place.offset, (off_t)extent->place.size);
	extent_forget(extent);
}

void extent_forget(struct extent *extent)
{
	put_file(extent->file);
	extent->file = NULL;
}
