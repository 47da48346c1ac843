/* Hooks for the functions that open a file by its name. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/counter_files.h"
#include "preload/sysfs/sysfs.h"
#include "preload/ucma/ucma.h"
#include "preload/umad/umad.h"

/* The tree is made of ordinary files, which root or their owner could change. */
static int check_access(const char *path, int flags)
{
	bool is_device = path[strspn(path, "/")] == 'd';

	if (flags & (O_CREAT | O_TRUNC) || (!is_device && (flags & O_ACCMODE) != O_RDONLY))
		return log_fail(-EACCES, "%s cannot be created or changed", path);
	return 0;
}

/* Opens a path that sysfs_owns(), and fails as open() does. */
static int open_ours(const char *path, int flags)
{
	int error = sysfs_is_writable(path) ? 0 : check_access(path, flags);
	bool is_issm = sysfs_path_is(path, ISSM_PATH);
	struct stat status;
	int fd;

	if (error)
		return (int)libc_result(error);
	if (sysfs_path_is(path, UCMA_PATH) && !(flags & (O_PATH | O_DIRECTORY)))
		return (int)libc_result(ucma_open(flags));
	if ((is_issm || sysfs_path_is(path, UMAD_PATH)) && !(flags & (O_PATH | O_DIRECTORY)))
		return (int)libc_result(umad_file_open(is_issm, flags));
	fd = real_libc()->open(SYSFS_PATH(path), flags, 0644);
	if (fd < 0 || flags & O_PATH || sys_fstat(fd, &status) || !S_ISCHR(status.st_mode))
		return fd;

	/* The node is /dev/null, which would take each command and leave its reply unwritten. */
	sys_close(fd);
	return (int)libc_result(log_fail(-ENODEV, "%s is served only through its library", path));
}

/* A relative path may lead to a counter too. */
static int opened(const char *path, int flags, int fd)
{
	return fd >= 0 && unlikely(counter_file_is_named(path)) ? counter_file_adopt(fd, flags) :
								  fd;
}

#define OPEN_HOOK(name, parameters, arguments)                                           \
	HOOK int name parameters                                                         \
	{                                                                                \
		return opened(path, flags,                                               \
			      unlikely(sysfs_owns(path)) ? open_ours(path, flags) :      \
							   real_libc()->name arguments); \
	}

/* The optional argument that follows `flags`. */
#define MODE_ARGUMENT                                                    \
	__extension__({                                                  \
		mode_t mode = 0;                                         \
		va_list rest;                                            \
                                                                         \
		va_start(rest, flags);                                   \
		if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) \
			mode = va_arg(rest, mode_t);                     \
		va_end(rest);                                            \
		mode;                                                    \
	})

OPEN_HOOK(open, (const char *path, int flags, ...), (path, flags, MODE_ARGUMENT))
OPEN_HOOK(open64, (const char *path, int flags, ...), (path, flags, MODE_ARGUMENT))
OPEN_HOOK(openat, (int at, const char *path, int flags, ...), (at, path, flags, MODE_ARGUMENT))
OPEN_HOOK(openat64, (int at, const char *path, int flags, ...), (at, path, flags, MODE_ARGUMENT))
OPEN_HOOK(__open_2, (const char *path, int flags), (path, flags))
OPEN_HOOK(__open64_2, (const char *path, int flags), (path, flags))
OPEN_HOOK(__openat_2, (int at, const char *path, int flags), (at, path, flags))
OPEN_HOOK(__openat64_2, (int at, const char *path, int flags), (at, path, flags))

static bool is_our_stream(const char *path, const char *mode)
{
	return (sysfs_owns(path) && !sysfs_is_writable(path)) ||
	       (mode[0] == 'r' && !strchr(mode, '+') && counter_file_is_named(path));
}

static FILE *open_our_stream(const char *path, const char *mode)
{
	int flags = mode[0] != 'r' ? O_CREAT : strchr(mode, '+') ? O_RDWR : O_RDONLY;
	int fd = open(path, flags | (strchr(mode, 'e') ? O_CLOEXEC : 0), 0);
	FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);

	if (!stream)
		sys_close(fd);
	return stream;
}

HOOK FILE *fopen(const char *path, const char *mode)
{
	return is_our_stream(path, mode) ? open_our_stream(path, mode) :
					   real_libc()->fopen(SYSFS_PATH(path), mode);
}

HOOK FILE *fopen64(const char *path, const char *mode)
{
	return is_our_stream(path, mode) ? open_our_stream(path, mode) :
					   real_libc()->fopen64(SYSFS_PATH(path), mode);
}
