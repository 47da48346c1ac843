#include "control/capture.h"

#include <fcntl.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "control/shared/directory.h"

/* Whoever appends holds a lock on this byte. It is no origin. */
#define APPENDER 0

void capture_record_frame(struct capture_record *record, const struct frame_route *route,
			  const struct packet *packet, const uint8_t *payload, uint32_t index)
{
	record->time_ns = clock_read_ns(CLOCK_REALTIME);
	record->origin = 0;
	record->interface = route->is_ethernet ? PCAPNG_ROCE : PCAPNG_INFINIBAND;
	record->size = (uint32_t)frame_encode(record->frame, route, packet, payload, index);
}

void capture_record_udp(struct capture_record *record, const struct envelope *envelope,
			const uint8_t *packet, size_t size, uint64_t origin)
{
	record->time_ns = clock_read_ns(CLOCK_REALTIME);
	record->origin = origin;
	record->interface = PCAPNG_ROCE;
	record->size = (uint32_t)frame_wrap(record->frame, envelope, packet, size);
}

uint64_t capture_origin(const uint8_t gid[GID_SIZE], uint32_t qpn)
{
	uint64_t address = hash_u64(hash_u64(load_be64(gid)) ^ load_be64(gid + 8));

	return hash_u64(address ^ qpn / BLOCK_NUMBERS) >> 2 | 1;
}

/* Returns the lock's type afterwards, or F_UNLCK where the file system has no locks. */
static short lock_byte(int fd, int command, short type, uint64_t offset)
{
	struct flock lock = { .l_type = type, .l_start = (off_t)offset, .l_len = 1 };
	long error;

	do
		error = sys_call(fcntl, fd, command, &lock);
	while (error == -EINTR);
	if (error)
		return F_UNLCK;
	return lock.l_type;
}

void capture_file_claim(int fd, uint64_t origin)
{
	lock_byte(fd, F_OFD_SETLK, F_RDLCK, origin);
}

bool capture_file_is_claimed(int fd, uint64_t origin)
{
	return lock_byte(fd, F_OFD_GETLK, F_WRLCK, origin) != F_UNLCK;
}

static int write_all(int fd, const uint8_t *bytes, size_t size)
{
	for (ssize_t count; size; bytes += count, size -= (size_t)count) {
		count = sys_write(fd, bytes, size);
		if (count <= 0)
			return count ? (int)count : -EIO;
	}
	return 0;
}

/* Starts an empty file with the header. */
int capture_file_append(int fd, const void *bytes, size_t size)
{
	uint8_t header[PCAPNG_MAX_HEADER_SIZE];
	struct stat before = { 0 };
	int error;

	lock_byte(fd, F_OFD_SETLKW, F_WRLCK, APPENDER);
	error = sys_fstat(fd, &before);
	if (!error) {
		if (!before.st_size)
			error = write_all(fd, header, pcapng_encode_header(header));
		if (!error)
			error = write_all(fd, bytes, size);
		if (error)
			sys_call(ftruncate, fd, before.st_size);
	}
	lock_byte(fd, F_OFD_SETLK, F_UNLCK, APPENDER);
	return error;
}

uint64_t capture_file_id(int fd)
{
	struct stat status = { 0 };

	sys_fstat(fd, &status);
	return hash_u64(hash_u64(status.st_dev) ^ status.st_ino) | 1;
}

static int open_to_append(const char *path)
{
	return sys_open(path, O_RDWR | O_CREAT | O_APPEND | O_NOCTTY | O_NONBLOCK);
}

/* A new file is safe from an earlier run's agent, which may still hold the old one. */
static int renew(int fd, const char *path)
{
	struct stat status;
	int error;

	if (!sys_call(newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) &&
	    S_ISREG(status.st_mode) && !sys_call(unlinkat, AT_FDCWD, path, 0)) {
		sys_close(fd);
		return open_to_append(path);
	}
	error = (int)sys_call(ftruncate, fd, 0L);
	if (error)
		sys_close(fd);
	return error ? error : fd;
}

/* Whether the file is empty, or starts as ours do. */
static bool takes_our_frames(int fd)
{
	uint8_t ours[PCAPNG_MAX_HEADER_SIZE], found[PCAPNG_MAX_HEADER_SIZE];
	size_t size = pcapng_encode_header(ours);
	long count = sys_call(pread64, fd, found, size, 0L);

	return !count || (count == (long)size && !memcmp(ours, found, size));
}

static int give_up(int fd, int error, const char *path, const char *reason)
{
	log_error("cannot capture to %.500s: %s", path, reason);
	sys_close(fd);
	return error;
}

int capture_file_open(const char *path, bool starts_anew)
{
	int fd = open_to_append(path);
	struct stat status;
	int error;

	if (fd >= 0 && (sys_fstat(fd, &status) || !S_ISREG(status.st_mode)))
		return give_up(fd, -EINVAL, path, "it is not a regular file");
	if (fd >= 0 && starts_anew)
		fd = renew(fd, path);
	if (fd >= 0 && !takes_our_frames(fd))
		return give_up(fd, -EINVAL, path, "it holds something other than our capture");
	error = fd < 0 ? fd : capture_file_append(fd, NULL, 0);
	return error ? give_up(fd, error, path, strerror(-error)) : fd;
}
