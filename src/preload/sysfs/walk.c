/*
 * Hooks for glob(), nftw() and fts, whose own calls pass through no hook. glob() takes ours as
 * arguments. The others walk the tree itself, and what they report is given its name again.
 */
#include <errno.h>
#include <stdatomic.h>

#include "preload/libc/libc.h"
#include "preload/sysfs/sysfs.h"

/* The functions for large files are the same ones on a 64-bit machine. */
_Static_assert(sizeof(struct stat) == sizeof(struct stat64), "one layout");

static void *open_stream(const char *path)
{
	return opendir(path);
}

static struct dirent *read_stream(void *stream)
{
	return readdir(stream);
}

static void close_stream(void *stream)
{
	closedir(stream);
}

HOOK int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	int result;

	if (flags & GLOB_ALTDIRFUNC)
		return real_libc()->glob(pattern, flags, on_error, found);
	found->gl_opendir = open_stream;
	found->gl_readdir = read_stream;
	found->gl_closedir = close_stream;
	found->gl_stat = stat;
	found->gl_lstat = lstat;
	result = real_libc()->glob(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
	found->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}

HOOK int glob64(const char *pattern, int flags, int (*on_error)(const char *, int), glob64_t *found)
{
	return glob(pattern, flags, on_error, (glob_t *)found);
}

/* The program's function for the innermost walk of this thread. It has one of the two. */
struct visitor {
	__nftw_func_t of_nftw;
	__ftw_func_t of_ftw;
};

static _Thread_local struct visitor visitor;

static int visit(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	const char *name = sysfs_name_of(path);
	struct visitor own = visitor;
	struct stat shown = *status;
	struct FTW shown_place = *place;
	int result;

	sysfs_show_node(name, &shown);
	if (name) {
		shown_place.base -= (int)(name - path);
		path = name;
	}
	if (own.of_nftw)
		result = own.of_nftw(path, &shown, kind, &shown_place);
	else
		result = own.of_ftw(path, &shown, kind == FTW_SLN ? FTW_NS : kind);
	visitor = own;
	return result;
}

HOOK int nftw(const char *path, __nftw_func_t function, int descriptors, int flags)
{
	struct sysfs_path found = SYSFS_RESOLVE(AT_FDCWD, path);

	if (found.name)
		visitor = (struct visitor){ .of_nftw = function };
	return real_libc()->nftw(found.real, found.name ? visit : function, descriptors, flags);
}

HOOK int nftw64(const char *path, __nftw64_func_t function, int descriptors, int flags)
{
	return nftw(path, (__nftw_func_t)function, descriptors, flags);
}

HOOK int ftw(const char *path, __ftw_func_t function, int descriptors)
{
	struct sysfs_path found = SYSFS_RESOLVE(AT_FDCWD, path);

	if (!found.name)
		return real_libc()->ftw(found.real, function, descriptors);
	visitor = (struct visitor){ .of_ftw = function };
	return real_libc()->nftw(found.real, visit, descriptors, 0);
}

HOOK int ftw64(const char *path, __ftw64_func_t function, int descriptors)
{
	return ftw(path, (__ftw_func_t)function, descriptors);
}

typedef int fts_order(const FTSENT **a, const FTSENT **b);

static atomic_bool has_redirected_fts;

static FTS *open_redirected(char *const *paths, size_t count, int options, fts_order *compare)
{
	char **reals = calloc(count + 1, sizeof(*reals) + PATH_MAX);
	FTS *walk;

	if (!reals)
		return NULL;
	for (size_t i = 0; i < count; i++) {
		char *buffer = (char *)&reals[count + 1] + i * PATH_MAX;

		reals[i] = (char *)sysfs_resolve(AT_FDCWD, paths[i], buffer).real;
	}
	has_redirected_fts = true;
	walk = real_libc()->fts_open(reals, options, compare);
	free(reals);
	return walk;
}

HOOK FTS *fts_open(char *const *paths, int options, fts_order *compare)
{
	bool may_be_ours = false;
	size_t count = 0;

	while (paths[count])
		may_be_ours |= sysfs_may_own(paths[count++]);
	return may_be_ours ? open_redirected(paths, count, options, compare) :
			     real_libc()->fts_open(paths, options, compare);
}

/* Every entry's path is the walk's one buffer. While the program has an entry, it starts later. */
static void show_current(const FTS *walk)
{
	FTSENT *entry = has_redirected_fts ? walk->fts_cur : NULL;
	const char *name = entry ? sysfs_name_of(entry->fts_path) : NULL;

	if (!name)
		return;
	entry->fts_pathlen -= name - entry->fts_path;
	entry->fts_path += name - entry->fts_path;
	if (entry->fts_info == FTS_F && !(walk->fts_options & FTS_NOSTAT) &&
	    sysfs_show_node(name, entry->fts_statp))
		entry->fts_info = FTS_DEFAULT;
}

static void take_back_current(const FTS *walk)
{
	FTSENT *entry = has_redirected_fts ? walk->fts_cur : NULL;

	if (entry) {
		entry->fts_pathlen += entry->fts_path - walk->fts_path;
		entry->fts_path = walk->fts_path;
	}
}

HOOK FTSENT *fts_read(FTS *walk)
{
	FTSENT *entry;

	take_back_current(walk);
	entry = real_libc()->fts_read(walk);
	if (entry)
		show_current(walk);
	return entry;
}

HOOK FTSENT *fts_children(FTS *walk, int options)
{
	bool was_shown =
		has_redirected_fts && walk->fts_cur && walk->fts_cur->fts_path != walk->fts_path;
	FTSENT *children;

	take_back_current(walk);
	children = real_libc()->fts_children(walk, options);
	if (was_shown)
		show_current(walk);
	return children;
}

HOOK FTS64 *fts64_open(char *const *paths, int options,
		       int (*compare)(const FTSENT64 **, const FTSENT64 **))
{
	return (FTS64 *)fts_open(paths, options, (fts_order *)compare);
}

HOOK FTSENT64 *fts64_read(FTS64 *walk)
{
	return (FTSENT64 *)fts_read((FTS *)walk);
}

HOOK FTSENT64 *fts64_children(FTS64 *walk, int options)
{
	return (FTSENT64 *)fts_children((FTS *)walk, options);
}
