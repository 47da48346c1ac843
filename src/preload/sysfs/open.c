/* Hooks for the functions that open a file by its name. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "base/sys.h"
#include "check/races/ipc.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/counter_files.h"
#include "preload/sysfs/mounts.h"
#include "preload/sysfs/sysfs.h"
#include "preload/ucma/ucma.h"
#include "preload/umad/umad.h"

/* The tree is made of ordinary files, which root or their owner could change. */
static int check_access(const char *name, int flags)
{
	if (mount_of(name)->is_writable)
		return 0;
	if (flags & (O_CREAT | O_TRUNC) ||
	    (!node_number_at(name) && (flags & O_ACCMODE) != O_RDONLY))
		return log_fail(-EACCES, "%s cannot be created or changed", name);
	return 0;
}

/* Returns a descriptor or a negative errno. */
static int open_node(struct sysfs_path node, int flags)
{
	unsigned int number = minor(node_number_at(node.name));
	int error = (int)sys_call(faccessat, AT_FDCWD, node.real, F_OK);

	if (error)
		return error;
	/* Only fstat() can be asked of such a descriptor, and it must find a character device. */
	if (flags & (O_PATH | O_DIRECTORY))
		return (int)sys_call(openat, AT_FDCWD, "/dev/null", flags);
	if (!strcmp(node.name, UCMA_PATH))
		return ucma_open(flags);
	if (number < ISSM_MINOR)
		return umad_file_open(number - UMAD_MINOR, false, flags);
	if (number < UVERBS_MINOR)
		return umad_file_open(number - ISSM_MINOR, true, flags);
	return log_fail(-ENODEV, "%s is served only through its library", node.name);
}

/* Fails as open() does. */
static int open_ours(struct sysfs_path file, int flags)
{
	int error = file.lacks_tree ? -ENODEV : check_access(file.name, flags);

	if (error)
		return (int)libc_result(error);
	if (node_number_at(file.name))
		return (int)libc_result(open_node(file, flags));
	return real_libc()->open(file.real, flags, 0644);
}

/* A relative path may lead to a counter too. */
static int opened(const char *path, int flags, int fd)
{
	if (ipc_is_watched())
		ipc_waited();
	return fd >= 0 && unlikely(counter_file_is_named(path)) ? counter_file_adopt(fd, flags) :
								  fd;
}

#define OPEN_HOOK(function, at, parameters, arguments)                   \
	HOOK int function parameters                                     \
	{                                                                \
		struct sysfs_path found = SYSFS_RESOLVE(at, path);       \
                                                                         \
		path = found.real;                                       \
		return opened(path, flags,                               \
			      unlikely(found.name || found.lacks_tree) ? \
				      open_ours(found, flags) :          \
				      real_libc()->function arguments);  \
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

OPEN_HOOK(open, AT_FDCWD, (const char *path, int flags, ...), (path, flags, MODE_ARGUMENT))
OPEN_HOOK(open64, AT_FDCWD, (const char *path, int flags, ...), (path, flags, MODE_ARGUMENT))
OPEN_HOOK(openat, at, (int at, const char *path, int flags, ...), (at, path, flags, MODE_ARGUMENT))
OPEN_HOOK(openat64, at, (int at, const char *path, int flags, ...),
	  (at, path, flags, MODE_ARGUMENT))
OPEN_HOOK(__open_2, AT_FDCWD, (const char *path, int flags), (path, flags))
OPEN_HOOK(__open64_2, AT_FDCWD, (const char *path, int flags), (path, flags))
OPEN_HOOK(__openat_2, at, (int at, const char *path, int flags), (at, path, flags))
OPEN_HOOK(__openat64_2, at, (int at, const char *path, int flags), (at, path, flags))

static bool is_our_stream(struct sysfs_path file, const char *mode)
{
	return (file.name && !mount_of(file.name)->is_writable) ||
	       (mode[0] == 'r' && !strchr(mode, '+') && counter_file_is_named(file.real));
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
	struct sysfs_path found = SYSFS_RESOLVE(AT_FDCWD, path);

	return is_our_stream(found, mode) ? open_our_stream(path, mode) :
					    ipc_stream_opened(real_libc()->fopen(found.real, mode));
}

HOOK FILE *fopen64(const char *path, const char *mode)
{
	struct sysfs_path found = SYSFS_RESOLVE(AT_FDCWD, path);

	return is_our_stream(found, mode) ?
		       open_our_stream(path, mode) :
		       ipc_stream_opened(real_libc()->fopen64(found.real, mode));
}
