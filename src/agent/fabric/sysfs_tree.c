#include "agent/fabric/sysfs_tree.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"

/* A file is written under this name, which no process can see, and then moved into place. */
#define DRAFT "draft"
#define LONGEST_TEXT 4096 /* As on Linux. */

struct short_text short_text(const char *format, ...)
{
	struct short_text text;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text.bytes, sizeof(text.bytes), format, arguments);
	va_end(arguments);
	return text;
}

struct short_text id_text(uint64_t id)
{
	return short_text("%04x:%04x:%04x:%04x", (uint16_t)(id >> 48), (uint16_t)(id >> 32),
			  (uint16_t)(id >> 16), (uint16_t)id);
}

struct short_text tree_pci_address(const struct tree *tree)
{
	return short_text(DEVICE_PCI_ADDRESS, rail_device(tree->host->spec.rail));
}

static void check(struct tree *tree, int result)
{
	if (result < 0 && errno != EEXIST && !tree->error)
		tree->error = -errno;
}

static const char *expand(const struct tree *tree, const char *path, char buffer[PATH_MAX])
{
	if (!strchr(FUNCTION DEVICE PORT, path[0]))
		return path;
	snprintf(buffer, PATH_MAX, "sys/devices/" DEVICE_PCI_ROOT "/%s",
		 tree_pci_address(tree).bytes);
	if (path[0] != FUNCTION[0])
		append_text(buffer, PATH_MAX, "/infiniband/%s", tree->profile->device);
	if (path[0] == PORT[0])
		append_text(buffer, PATH_MAX, "/ports/%u", rail_port_num(tree->host->spec.rail));
	append_text(buffer, PATH_MAX, "%s", path + 1);
	return buffer;
}

void tree_make_directories(struct tree *tree, const char *path)
{
	char expanded[PATH_MAX];

	path = expand(tree, path, expanded);
	for (const char *end = path; !tree->error && (end = strchr(end + 1, '/'));) {
		char directory[PATH_MAX];

		snprintf(directory, sizeof(directory), "%.*s", (int)(end - path), path);
		check(tree, mkdirat(tree->fd, directory, 0755));
	}
}

void tree_put_bytes(struct tree *tree, const char *path, const void *bytes, size_t size)
{
	char expanded[PATH_MAX];
	int fd;

	tree_make_directories(tree, path);
	if (tree->error)
		return;
	unlinkat(tree->fd, DRAFT, 0);
	fd = openat(tree->fd, DRAFT, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
	check(tree, fd);
	if (fd < 0)
		return;
	check(tree, (int)write(fd, bytes, size));
	check(tree, close(fd));
	if (!tree->error)
		check(tree, renameat(tree->fd, DRAFT, tree->fd, expand(tree, path, expanded)));
}

void tree_put(struct tree *tree, const char *path, const char *format, ...)
{
	char text[LONGEST_TEXT];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	tree_put_bytes(tree, path, text, strlen(text));
}

void tree_put_empty(struct tree *tree, const char *path, mode_t mode)
{
	char expanded[PATH_MAX];

	path = expand(tree, path, expanded);
	if (mknodat(tree->fd, path, S_IFREG | mode, 0) && errno != EEXIST) {
		tree_make_directories(tree, path);
		check(tree, mknodat(tree->fd, path, S_IFREG | mode, 0));
	}
}

void tree_put_link(struct tree *tree, const char *path, const char *target)
{
	char expanded[PATH_MAX];

	tree_make_directories(tree, path);
	check(tree, symlinkat(target, tree->fd, expand(tree, path, expanded)));
}

void tree_put_same(struct tree *tree, const char *path, const char *original)
{
	char from[PATH_MAX], to[PATH_MAX];

	check(tree,
	      linkat(tree->fd, expand(tree, original, from), tree->fd, expand(tree, path, to), 0));
}

void tree_remove(struct tree *tree, const char *path)
{
	char expanded[PATH_MAX];

	unlinkat(tree->fd, expand(tree, path, expanded), 0);
}
