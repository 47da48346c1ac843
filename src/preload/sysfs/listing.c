/*
 * Hooks for the functions that list a directory. A listing of one of the machine's directories that
 * has mounts, such as /sys/class, leaves out its own entries of those names, and ends with ours.
 */
#include <string.h>

#include "base/sys.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/mounts.h"
#include "preload/sysfs/sysfs.h"
#include "preload/sysfs/tree.h"

/* The two kinds of entry, and so of each function here, are alike on a 64-bit machine. */
_Static_assert(sizeof(struct dirent) == sizeof(struct dirent64), "one layout");

/* What follows the end of a stream. Never freed, but used again, so the list needs no lock. */
struct tail {
	struct tail *next;
	DIR *_Atomic stream; /* NULL while this is free. */
	DIR *ours;
	const char *parent;
};

static struct tail *_Atomic tails;

/* If that directory is the parent of a mount, returns its name. */
static const char *parent_at(int at, const char *path)
{
	struct stat status, parent;

	/* No directory of sysfs, devtmpfs or tmpfs takes up blocks. */
	if (sys_call(newfstatat, at, path, &status, AT_EMPTY_PATH) || status.st_blocks)
		return NULL;
	for (const struct mount *mount = mounts; mount < mounts + mount_count; mount++) {
		if (!mount->is_writable &&
		    !sys_call(newfstatat, AT_FDCWD, mount->parent, &parent, 0) &&
		    parent.st_dev == status.st_dev && parent.st_ino == status.st_ino)
			return mount->parent;
	}
	return NULL;
}

static struct tail *tail_of(const DIR *stream)
{
	struct tail *tail = tails;

	while (tail && tail->stream != stream)
		tail = tail->next;
	return tail;
}

static struct tail *take_tail(DIR *stream)
{
	struct tail *tail;

	for (tail = tails; tail; tail = tail->next) {
		if (atomic_compare_exchange_strong(&tail->stream, &(DIR *){ NULL }, stream))
			return tail;
	}
	tail = malloc(sizeof(*tail));
	if (!tail)
		return NULL;
	*tail = (struct tail){ .next = tails, .stream = stream };
	while (!atomic_compare_exchange_weak(&tails, &tail->next, tail))
		continue;
	return tail;
}

__attribute__((noinline)) static struct tail *add_tail(DIR *stream, const char *parent)
{
	const char *root = tree_obtain();
	struct tail *tail = root ? take_tail(stream) : NULL;
	char path[PATH_MAX];

	if (tail) {
		snprintf(path, sizeof(path), "%s%s", root, parent);
		tail->ours = real_libc()->opendir(path);
		tail->parent = parent;
	}
	return tail;
}

static void drop_tail(DIR *stream)
{
	struct tail *tail = stream ? tail_of(stream) : NULL;

	if (!tail)
		return;
	if (tail->ours)
		real_libc()->closedir(tail->ours);
	tail->stream = NULL;
}

static struct dirent *read_tail(DIR *stream)
{
	struct tail *tail = tail_of(stream);
	const char *parent = tail ? NULL : parent_at(dirfd(stream), "");
	struct dirent *entry = NULL;
	int saved_errno = errno;

	if (parent)
		tail = add_tail(stream, parent);
	while (tail && tail->ours && (entry = real_libc()->readdir(tail->ours)) &&
	       !mount_named(tail->parent, entry->d_name))
		continue;
	errno = saved_errno;
	return entry;
}

static bool is_hidden(DIR *stream, const struct dirent *entry)
{
	const char *parent = mount_named(NULL, entry->d_name) ? parent_at(dirfd(stream), "") : NULL;

	return parent && mount_named(parent, entry->d_name);
}

static struct dirent *shown(DIR *stream, struct dirent *entry)
{
	if (!entry)
		return read_tail(stream);
	if (entry->d_type == DT_REG && unlikely(node_number(entry->d_name)) &&
	    node_number_at(SYSFS_RESOLVE(dirfd(stream), entry->d_name).name))
		entry->d_type = DT_CHR;
	return entry;
}

#define READDIR_HOOK(name, type)                                            \
	HOOK type *name(DIR *stream)                                        \
	{                                                                   \
		struct dirent *entry;                                       \
                                                                            \
		do                                                          \
			entry = (struct dirent *)real_libc()->name(stream); \
		while (entry && is_hidden(stream, entry));                  \
		return (type *)shown(stream, entry);                        \
	}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
READDIR_HOOK(readdir, struct dirent)
READDIR_HOOK(readdir64, struct dirent64)
/* NOLINTEND(bugprone-macro-parentheses) */

HOOK DIR *opendir(const char *path)
{
	return real_libc()->opendir(SYSFS_PATH(path));
}

HOOK int closedir(DIR *stream)
{
	drop_tail(stream);
	return real_libc()->closedir(stream);
}

HOOK void rewinddir(DIR *stream)
{
	drop_tail(stream);
	real_libc()->rewinddir(stream);
}

HOOK void seekdir(DIR *stream, long position)
{
	drop_tail(stream);
	real_libc()->seekdir(stream, position);
}

typedef int filter(const struct dirent *entry);
typedef int order(const struct dirent **a, const struct dirent **b);

static int compare_entries(const void *a, const void *b, void *compare)
{
	return ((order *)compare)((const struct dirent **)a, (const struct dirent **)b);
}

static bool append(struct dirent ***list, size_t count, const struct dirent *entry)
{
	struct dirent **longer = reallocarray(*list, count + 1, sizeof(struct dirent *));

	if (!longer)
		return false;
	*list = longer;
	longer[count] = malloc(entry->d_reclen);
	if (longer[count])
		memcpy(longer[count], entry, entry->d_reclen);
	return longer[count];
}

/* scandirat(), with the readdir() above. */
static int scan(int at, const char *real, struct dirent ***out, filter *keep, order *compare)
{
	int fd = real_libc()->openat(at, real, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	struct dirent **list = NULL, *entry;
	size_t count = 0;

	if (!stream) {
		sys_close(fd);
		return -1;
	}
	while ((entry = readdir(stream))) {
		if (keep && !keep(entry))
			continue;
		if (!append(&list, count, entry))
			break;
		count++;
	}
	closedir(stream);
	if (entry) {
		while (count)
			free(list[--count]);
		free(list);
		return (int)libc_result(-ENOMEM);
	}
	if (compare && count)
		qsort_r(list, count, sizeof(struct dirent *), compare_entries, compare);
	*out = list;
	return (int)count;
}

#define SCANDIR_HOOK(function, type, at, place, ...)                                         \
	HOOK int function(__VA_ARGS__, struct type ***out, int (*keep)(const struct type *), \
			  int (*compare)(const struct type **, const struct type **))        \
	{                                                                                    \
		struct sysfs_path found = SYSFS_RESOLVE(at, path);                           \
                                                                                             \
		path = found.real;                                                           \
		if (found.name || (*path && parent_at(at, path)))                            \
			return scan(at, path, (struct dirent ***)out, (filter *)keep,        \
				    (order *)compare);                                       \
		return real_libc()->function(place, out, keep, compare);                     \
	}

#define AT_PATH at, path

SCANDIR_HOOK(scandir, dirent, AT_FDCWD, path, const char *path)
SCANDIR_HOOK(scandir64, dirent64, AT_FDCWD, path, const char *path)
SCANDIR_HOOK(scandirat, dirent, at, AT_PATH, int at, const char *path)
SCANDIR_HOOK(scandirat64, dirent64, at, AT_PATH, int at, const char *path)
