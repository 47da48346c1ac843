/*
 * Hooks for the functions that look at a file by its name. Each needs its own, because glibc's
 * calls from one to another pass through no hook.
 */
#include "preload/libc/libc.h"
#include "preload/sysfs/sysfs.h"

#define PATH_HOOK(type, name, parameters, arguments) \
	HOOK type name parameters                    \
	{                                            \
		path = SYSFS_PATH(path);             \
		return real_libc()->name arguments;  \
	}

/* clang-format off */
PATH_HOOK(int, access, (const char *path, int mode), (path, mode))
PATH_HOOK(int, eaccess, (const char *path, int mode), (path, mode))
PATH_HOOK(int, euidaccess, (const char *path, int mode), (path, mode))
PATH_HOOK(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))

PATH_HOOK(int, stat, (const char *path, struct stat *out), (path, out))
PATH_HOOK(int, stat64, (const char *path, struct stat64 *out), (path, out))
PATH_HOOK(int, lstat, (const char *path, struct stat *out), (path, out))
PATH_HOOK(int, lstat64, (const char *path, struct stat64 *out), (path, out))
PATH_HOOK(int, fstatat, (int at, const char *path, struct stat *out, int flags),
	  (at, path, out, flags))
PATH_HOOK(int, fstatat64, (int at, const char *path, struct stat64 *out, int flags),
	  (at, path, out, flags))
PATH_HOOK(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *out),
	  (at, path, flags, mask, out))

PATH_HOOK(int, __xstat, (int version, const char *path, struct stat *out), (version, path, out))
PATH_HOOK(int, __xstat64, (int version, const char *path, struct stat64 *out), (version, path, out))
PATH_HOOK(int, __lxstat, (int version, const char *path, struct stat *out), (version, path, out))
PATH_HOOK(int, __lxstat64, (int version, const char *path, struct stat64 *out),
	  (version, path, out))
PATH_HOOK(int, __fxstatat, (int version, int at, const char *path, struct stat *out, int flags),
	  (version, at, path, out, flags))
PATH_HOOK(int, __fxstatat64, (int version, int at, const char *path, struct stat64 *out, int flags),
	  (version, at, path, out, flags))

PATH_HOOK(ssize_t, readlink, (const char *path, char *out, size_t size), (path, out, size))
PATH_HOOK(ssize_t, readlinkat, (int at, const char *path, char *out, size_t size),
	  (at, path, out, size))
PATH_HOOK(ssize_t, __readlink_chk, (const char *path, char *out, size_t size, size_t room),
	  (path, out, size, room))
PATH_HOOK(ssize_t, __readlinkat_chk,
	  (int at, const char *path, char *out, size_t size, size_t room),
	  (at, path, out, size, room))

PATH_HOOK(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size),
	  (path, name, out, size))
PATH_HOOK(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size),
	  (path, name, out, size))
PATH_HOOK(ssize_t, listxattr, (const char *path, char *out, size_t size), (path, out, size))
PATH_HOOK(ssize_t, llistxattr, (const char *path, char *out, size_t size), (path, out, size))

PATH_HOOK(int, chdir, (const char *path), (path))
PATH_HOOK(DIR *, opendir, (const char *path), (path))
PATH_HOOK(int, scandir,
	  (const char *path, struct dirent ***out, int (*keep)(const struct dirent *),
	   int (*compare)(const struct dirent **, const struct dirent **)),
	  (path, out, keep, compare))
PATH_HOOK(int, scandir64,
	  (const char *path, struct dirent64 ***out, int (*keep)(const struct dirent64 *),
	   int (*compare)(const struct dirent64 **, const struct dirent64 **)),
	  (path, out, keep, compare))
/* clang-format on */

#define WRITABLE_PATH(path) (unlikely(sysfs_is_writable(path)) ? SYSFS_PATH(path) : (path))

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

static char *restored(const char *path, char *resolved)
{
	if (resolved && sysfs_owns(path))
		sysfs_restore(resolved);
	return resolved;
}

HOOK char *canonicalize_file_name(const char *path)
{
	return restored(path, real_libc()->canonicalize_file_name(SYSFS_PATH(path)));
}

HOOK char *realpath(const char *path, char *resolved)
{
	/* Before glibc 2.36, dlsym() finds an old realpath() that cannot allocate its result. */
	if (!resolved)
		return canonicalize_file_name(path);
	return restored(path, real_libc()->realpath(SYSFS_PATH(path), resolved));
}

HOOK char *__realpath_chk(const char *path, char *resolved, size_t room)
{
	return restored(path, real_libc()->__realpath_chk(SYSFS_PATH(path), resolved, room));
}
