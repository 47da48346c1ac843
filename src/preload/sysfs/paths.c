/*
 * Hooks for the functions that look at a file by its name. Each needs its own, because glibc's
 * calls from one to another pass through no hook.
 */
#include <sys/sysmacros.h>

#include "check/races/ipc.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/mounts.h"
#include "preload/sysfs/sysfs.h"

#define PATH_HOOK(type, name, at, parameters, arguments)          \
	HOOK type name parameters                                 \
	{                                                         \
		path = SYSFS_PATH_AT(at, path);                   \
		return IPC_WAIT(-1, real_libc()->name arguments); \
	}

#define STAT_HOOK(function, at, parameters, arguments)                   \
	HOOK int function parameters                                     \
	{                                                                \
		struct sysfs_path found = SYSFS_RESOLVE(at, path);       \
		int result;                                              \
                                                                         \
		path = found.real;                                       \
		result = IPC_WAIT(-1, real_libc()->function arguments);  \
		if (unlikely(found.name) && !result)                     \
			sysfs_show_node(found.name, (struct stat *)out); \
		return result;                                           \
	}

/* clang-format off */
PATH_HOOK(int, access, AT_FDCWD, (const char *path, int mode), (path, mode))
PATH_HOOK(int, eaccess, AT_FDCWD, (const char *path, int mode), (path, mode))
PATH_HOOK(int, euidaccess, AT_FDCWD, (const char *path, int mode), (path, mode))
PATH_HOOK(int, faccessat, at, (int at, const char *path, int mode, int flags),
	  (at, path, mode, flags))

STAT_HOOK(stat, AT_FDCWD, (const char *path, struct stat *out), (path, out))
STAT_HOOK(stat64, AT_FDCWD, (const char *path, struct stat64 *out), (path, out))
STAT_HOOK(lstat, AT_FDCWD, (const char *path, struct stat *out), (path, out))
STAT_HOOK(lstat64, AT_FDCWD, (const char *path, struct stat64 *out), (path, out))
STAT_HOOK(fstatat, at, (int at, const char *path, struct stat *out, int flags),
	  (at, path, out, flags))
STAT_HOOK(fstatat64, at, (int at, const char *path, struct stat64 *out, int flags),
	  (at, path, out, flags))

STAT_HOOK(__xstat, AT_FDCWD, (int version, const char *path, struct stat *out),
	  (version, path, out))
STAT_HOOK(__xstat64, AT_FDCWD, (int version, const char *path, struct stat64 *out),
	  (version, path, out))
STAT_HOOK(__lxstat, AT_FDCWD, (int version, const char *path, struct stat *out),
	  (version, path, out))
STAT_HOOK(__lxstat64, AT_FDCWD, (int version, const char *path, struct stat64 *out),
	  (version, path, out))
STAT_HOOK(__fxstatat, at, (int version, int at, const char *path, struct stat *out, int flags),
	  (version, at, path, out, flags))
STAT_HOOK(__fxstatat64, at, (int version, int at, const char *path, struct stat64 *out, int flags),
	  (version, at, path, out, flags))

PATH_HOOK(ssize_t, readlink, AT_FDCWD, (const char *path, char *out, size_t size),
	  (path, out, size))
PATH_HOOK(ssize_t, readlinkat, at, (int at, const char *path, char *out, size_t size),
	  (at, path, out, size))
PATH_HOOK(ssize_t, __readlink_chk, AT_FDCWD,
	  (const char *path, char *out, size_t size, size_t room), (path, out, size, room))
PATH_HOOK(ssize_t, __readlinkat_chk, at,
	  (int at, const char *path, char *out, size_t size, size_t room),
	  (at, path, out, size, room))

PATH_HOOK(ssize_t, getxattr, AT_FDCWD, (const char *path, const char *name, void *out, size_t size),
	  (path, name, out, size))
PATH_HOOK(ssize_t, lgetxattr, AT_FDCWD,
	  (const char *path, const char *name, void *out, size_t size), (path, name, out, size))
PATH_HOOK(ssize_t, listxattr, AT_FDCWD, (const char *path, char *out, size_t size),
	  (path, out, size))
PATH_HOOK(ssize_t, llistxattr, AT_FDCWD, (const char *path, char *out, size_t size),
	  (path, out, size))

PATH_HOOK(int, chdir, AT_FDCWD, (const char *path), (path))
/* clang-format on */

HOOK int statx(int at, const char *path, int flags, unsigned mask, struct statx *out)
{
	struct sysfs_path found = SYSFS_RESOLVE(at, path);
	int result = real_libc()->statx(at, found.real, flags, mask, out);
	struct stat node;

	if (unlikely(found.name) && !result && sysfs_show_node(found.name, &node)) {
		out->stx_mode = (uint16_t)node.st_mode;
		out->stx_rdev_major = major(node.st_rdev);
		out->stx_rdev_minor = minor(node.st_rdev);
	}
	return result;
}

/* A file of ours that is read-only is not there for these calls. */
static const char *if_writable(const char *path, struct sysfs_path found)
{
	return found.name && !mount_of(found.name)->is_writable ? path : found.real;
}

#define WRITABLE_PATH(path) if_writable(path, SYSFS_RESOLVE(AT_FDCWD, path))

HOOK int chmod(const char *path, mode_t mode)
{
	return real_libc()->chmod(WRITABLE_PATH(path), mode);
}

HOOK int rename(const char *old, const char *new)
{
	old = WRITABLE_PATH(old);
	return real_libc()->rename(old, WRITABLE_PATH(new));
}

HOOK int unlink(const char *path)
{
	return real_libc()->unlink(WRITABLE_PATH(path));
}

static char *restored(char *canonical)
{
	if (canonical)
		sysfs_restore(canonical);
	return canonical;
}

HOOK char *canonicalize_file_name(const char *path)
{
	return restored(real_libc()->canonicalize_file_name(SYSFS_PATH(path)));
}

HOOK char *realpath(const char *path, char *resolved)
{
	/* Before glibc 2.36, dlsym() finds an old realpath() that cannot allocate its result. */
	if (!resolved)
		return canonicalize_file_name(path);
	return restored(real_libc()->realpath(SYSFS_PATH(path), resolved));
}

HOOK char *__realpath_chk(const char *path, char *resolved, size_t room)
{
	return restored(real_libc()->__realpath_chk(SYSFS_PATH(path), resolved, room));
}

HOOK char *getcwd(char *buffer, size_t size)
{
	return restored(real_libc()->getcwd(buffer, size));
}

HOOK char *__getcwd_chk(char *buffer, size_t size, size_t room)
{
	return restored(real_libc()->__getcwd_chk(buffer, size, room));
}

HOOK char *get_current_dir_name(void)
{
	return restored(real_libc()->get_current_dir_name());
}
