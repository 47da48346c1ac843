/* Writing a tree of the files that sysfs.h describes. */
#pragma once

#include "agent/fabric/host.h"

/* A path that starts with one of these is in the directory of the PCI function, device or port. */
#define FUNCTION "%"
#define DEVICE "@"
#define PORT "#"

/* The part of a tree that one port has. After a failure, the later steps do nothing. */
struct tree {
	int fd;
	int error;
	const struct host *host;
	const struct profile *profile;
};

/* Makes each directory in @path that a slash follows. */
void tree_make_directories(struct tree *tree, const char *path);

/* These make the directories that they need. */
void tree_put(struct tree *tree, const char *path, const char *format, ...) PRINTF_LIKE(3, 4);
void tree_put_bytes(struct tree *tree, const char *path, const void *bytes, size_t size);
void tree_put_empty(struct tree *tree, const char *path, mode_t mode);
void tree_put_link(struct tree *tree, const char *path, const char *target);

/* These two are quick, and make none. */
void tree_put_same(struct tree *tree, const char *path, const char *original);
void tree_remove(struct tree *tree, const char *path);

struct short_text {
	char bytes[2 * NAME_SIZE];
};

struct short_text short_text(const char *format, ...) PRINTF_LIKE(1, 2);
struct short_text id_text(uint64_t id);
struct short_text tree_pci_address(const struct tree *tree);

/* sysfs_device.c. The first is for a device's port 1, and the second for each port. */
void tree_put_device(struct tree *tree);
void tree_put_management(struct tree *tree, uint32_t umad_index);

/* sysfs_port.c */
void tree_put_port(struct tree *tree, const struct directory_host *entry);
/* Writes what differs from @old, or everything if that is NULL. The state comes last. */
void tree_put_port_attr(struct tree *tree, const struct port_attr *old);
void tree_put_gids(struct tree *tree, const struct directory_host *entry);
