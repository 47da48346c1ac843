#include "preload/sysfs/mounts.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "control/settings/identity.h"

#define NODE_DIRECTORY "/dev/infiniband/"

/* A subnet manager's files are here so that it needs no root, and leaves a real subnet's alone. */
const struct mount mounts[] = {
	{ "/sys/class", "infiniband", false },
	{ "/sys/class", "infiniband_*", false },
	{ "/sys/class/misc", "rdma_cm", false },
	{ "/sys/devices", DEVICE_PCI_ROOT, false },
	{ "/sys/bus/pci/devices", DEVICE_PCI_BUS ":*", false },
	{ "/dev", "infiniband", false },
	{ "/var/log", "opensm*", true },
	{ "/var/cache", "opensm", true },
};

const size_t mount_count = ARRAY_SIZE(mounts);

static bool ends_component(char c)
{
	return !c || c == '/';
}

/* Returns what follows @prefix in @text, or NULL. */
static const char *skip(const char *text, const char *prefix)
{
	while (*prefix && *prefix != '*') {
		if (*text++ != *prefix++)
			return NULL;
	}
	return text;
}

static bool has_name(const struct mount *mount, const char *component)
{
	const char *rest = skip(component, mount->name);

	return rest && (ends_component(*rest) || mount->name[rest - component] == '*');
}

const struct mount *mount_of(const char *path)
{
	for (const struct mount *mount = mounts; mount < mounts + mount_count; mount++) {
		const char *rest = skip(path, mount->parent);

		if (rest && *rest == '/' && has_name(mount, rest + 1))
			return mount;
	}
	return NULL;
}

const struct mount *mount_named(const char *parent, const char *name)
{
	for (const struct mount *mount = mounts; mount < mounts + mount_count; mount++) {
		if (!mount->is_writable && has_name(mount, name) &&
		    (!parent || !strcmp(parent, mount->parent)))
			return mount;
	}
	return NULL;
}

bool path_names_ours(const char *path)
{
	for (const char *component = path; *component; component = strchrnul(component, '/')) {
		component += *component == '/';
		for (size_t i = 0; i < mount_count; i++) {
			if (has_name(&mounts[i], component))
				return true;
		}
		if (node_number(component))
			return true;
	}
	return false;
}

dev_t node_number(const char *name)
{
	static const struct {
		const char *prefix;
		unsigned int first_minor;
	} kinds[] = { { "uverbs", UVERBS_MINOR }, { "umad", UMAD_MINOR }, { "issm", ISSM_MINOR } };
	const char *rest = skip(name, "rdma_cm");

	if (rest && !*rest)
		return makedev(MISC_MAJOR, UCMA_MINOR);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		unsigned int index = 0;

		rest = skip(name, kinds[i].prefix);
		if (!rest || !*rest)
			continue;
		for (; *rest >= '0' && *rest <= '9'; rest++)
			index = index * 10 + (unsigned int)(*rest - '0');
		if (!*rest)
			return makedev(INFINIBAND_MAJOR, kinds[i].first_minor + index);
	}
	return 0;
}

dev_t node_number_at(const char *path)
{
	const char *name = path ? skip(path, NODE_DIRECTORY) : NULL;

	return name ? node_number(name) : 0;
}
