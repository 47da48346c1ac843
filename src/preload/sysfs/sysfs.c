#include "preload/sysfs/sysfs.h"

#include <string.h>

#include "base/shm.h"
#include "control/protocol/protocol.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/mounts.h"
#include "preload/sysfs/tree.h"

/* Between the tree's path and a name. It tells our paths from those of a walk through the tree. */
#define SEPARATOR "/."

bool sysfs_may_own(const char *path)
{
	/* libc declares that no path is NULL, but programs probe the kernel with one. */
	__asm__("" : "+r"(path));
	if (!path)
		return false;
	/* From a directory of ours, ".." may lead back to the machine's. */
	return path_names_ours(path) || (path[0] != '/' && tree_known() && strstr(path, ".."));
}

static const char *skip_prefix(const char *path, const char *prefix)
{
	return path && prefix && !strncmp(path, prefix, strlen(prefix)) ? path + strlen(prefix) :
									  NULL;
}

const char *sysfs_name_of(const char *real)
{
	const char *name = skip_prefix(skip_prefix(real, tree_known()), SEPARATOR);

	return name && *name == '/' ? name : NULL;
}

/* A process may start in a directory of the tree. Any other must not disturb the agent. */
static bool resembles_tree(const char *path)
{
	static const char mark[] = "/" SYSFS_DIRECTORY "/";

	for (const char *at = path; (at = strstr(at, mark)); at++) {
		if (mount_of(strchrnul(at + strlen(mark), '/')))
			return true;
	}
	return false;
}

bool sysfs_restore(char *canonical)
{
	int saved_errno = errno;
	const char *name = resembles_tree(canonical) ? skip_prefix(canonical, tree_obtain()) : NULL;
	bool is_ours = name && mount_of(name);

	if (is_ours)
		memmove(canonical, name, strlen(name) + 1);
	errno = saved_errno;
	return is_ours;
}

bool sysfs_show_node(const char *name, struct stat *status)
{
	dev_t number = node_number_at(name);

	if (number) {
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = number;
	}
	return number;
}

/* Puts the tree's path in front of the name in @buffer, and returns where the name is then. */
static const char *redirect(char buffer[PATH_MAX])
{
	const char *root = tree_obtain();
	size_t size = strlen(buffer) + 1, offset = root ? strlen(root) + strlen(SEPARATOR) : 0;

	if (!root || offset + size > PATH_MAX)
		return NULL;
	memmove(buffer + offset, buffer, size);
	/* The name starts with the slash that this overwrites. */
	*stpcpy(stpcpy(buffer, root), SEPARATOR) = '/';
	return buffer + offset;
}

static bool find_directory(int at, char buffer[PATH_MAX])
{
	char link[sizeof("/proc/thread-self/fd/-2147483648")];
	long length;

	if (at == AT_FDCWD)
		return sys_call(getcwd, buffer, PATH_MAX) > 0 && buffer[0] == '/';
	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", at);
	length = sys_call(readlinkat, AT_FDCWD, link, buffer, PATH_MAX - 1);
	buffer[length < 0 ? 0 : length] = '\0';
	return buffer[0] == '/';
}

/* ".." is the parent of what the links so far lead to. The root directory is "". */
static bool step_up_with(char buffer[PATH_MAX], char canonical[PATH_MAX])
{
	size_t length = strlen(buffer);

	if (length + 1 >= PATH_MAX)
		return false;
	memcpy(buffer + length, "/", sizeof("/"));
	if ((mount_of(buffer) && !redirect(buffer)) || !real_libc()->realpath(buffer, canonical))
		return false;
	sysfs_restore(canonical);
	*strrchr(canonical, '/') = '\0';
	memcpy(buffer, canonical, strlen(canonical) + 1);
	return true;
}

/* The program's thread may have too little stack for a second path. */
static bool step_up(char buffer[PATH_MAX])
{
	char *canonical = pages_alloc(PATH_MAX);
	bool exists = canonical && step_up_with(buffer, canonical);

	pages_free(canonical, PATH_MAX);
	return exists;
}

static bool step_down(char buffer[PATH_MAX], const char *component, size_t length)
{
	size_t end = strlen(buffer);

	if (end + 1 + length >= PATH_MAX)
		return false;
	buffer[end] = '/';
	*(char *)mempcpy(buffer + end + 1, component, length) = '\0';
	return true;
}

/* Leaves the absolute name in @buffer. Returns false unless the way there touches a mount. */
static bool follow(int at, const char *path, char buffer[PATH_MAX])
{
	bool has_touched = false, is_directory = false;

	buffer[0] = '\0';
	if (path[0] != '/') {
		if (!find_directory(at, buffer))
			return false;
		has_touched = sysfs_restore(buffer);
		if (!has_touched && !path_names_ours(path))
			return false;
		if (!buffer[1])
			buffer[0] = '\0';
	}
	for (const char *end = path; *end; path = end + 1) {
		size_t length;

		end = strchrnul(path, '/');
		length = (size_t)(end - path);
		is_directory = length <= 2 && strspn(path, ".") == length;
		if (is_directory ? length == 2 && !step_up(buffer) :
				   !step_down(buffer, path, length))
			return false;
		has_touched |= mount_of(buffer) != NULL;
	}
	return has_touched && (!is_directory || step_down(buffer, "", 0));
}

struct sysfs_path sysfs_resolve(int at, const char *path, char buffer[PATH_MAX])
{
	struct sysfs_path result = { .real = path };
	int saved_errno = errno;

	if (strlen(path) < PATH_MAX && follow(at, path, buffer)) {
		bool is_ours = mount_of(buffer);

		result.name = is_ours ? redirect(buffer) : NULL;
		result.lacks_tree = is_ours && !result.name;
		if (!result.lacks_tree)
			result.real = buffer;
	}
	errno = saved_errno;
	return result;
}
