#include "agent/fabric/sysfs.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <rdma/ib_user_mad.h>
#include <rdma/rdma_user_cm.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/fabric/host.h"
#include "base/bytes.h"
#include "base/log.h"
#include "base/random.h"
#include "control/settings/identity.h"

/* A path that starts so is in the directory of the device, whatever the profile calls that. */
#define DEVICE "@"
#define PORT DEVICE "/ports/1"
#define PCI_FUNCTION "devices/" DEVICE_PCI_ROOT "/" DEVICE_PCI_ADDRESS
#define DEVICES PCI_FUNCTION "/infiniband"
#define UMAD "sys/class/infiniband_mad"
#define UVERBS "sys/class/infiniband_verbs"

/* A file is written under this name, which no process can see, and then moved into place. */
#define DRAFT "draft"

/* One of a host's trees. */
struct known_tree {
	struct list node;
	struct sysfs_reply name;
	struct profile profile;
};

/* After a failure, the later steps do nothing. */
struct tree {
	int fd;
	int error;
	const struct profile *profile;
};

static void check(struct tree *tree, int result)
{
	if (result < 0 && errno != EEXIST && !tree->error)
		tree->error = -errno;
}

static const char *expand(const struct tree *tree, const char *path, char buffer[PATH_MAX])
{
	if (path[0] != DEVICE[0])
		return path;
	snprintf(buffer, PATH_MAX, "sys/" DEVICES "/%s%s", tree->profile->device, path + 1);
	return buffer;
}

/* Makes each directory in @path that a slash follows. */
static void make_directories(struct tree *tree, const char *path)
{
	char expanded[PATH_MAX];

	path = expand(tree, path, expanded);
	for (const char *end = path; !tree->error && (end = strchr(end + 1, '/'));) {
		char directory[PATH_MAX];

		snprintf(directory, sizeof(directory), "%.*s", (int)(end - path), path);
		check(tree, mkdirat(tree->fd, directory, 0755));
	}
}

PRINTF_LIKE(3, 4) static void put(struct tree *tree, const char *path, const char *format, ...)
{
	char expanded[PATH_MAX];
	va_list arguments;
	int fd;

	make_directories(tree, path);
	if (tree->error)
		return;
	unlinkat(tree->fd, DRAFT, 0);
	fd = openat(tree->fd, DRAFT, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
	check(tree, fd);
	if (fd < 0)
		return;
	va_start(arguments, format);
	check(tree, vdprintf(fd, format, arguments));
	va_end(arguments);
	check(tree, close(fd));
	if (!tree->error)
		check(tree, renameat(tree->fd, DRAFT, tree->fd, expand(tree, path, expanded)));
}

/* The library shows it as a character device: see preload/sysfs/sysfs.h. */
static void put_node(struct tree *tree, const char *path)
{
	make_directories(tree, path);
	check(tree, mknodat(tree->fd, path, S_IFREG | 0666, 0));
}

static void put_link(struct tree *tree, const char *path, const char *target)
{
	char expanded[PATH_MAX];

	make_directories(tree, path);
	check(tree, symlinkat(target, tree->fd, expand(tree, path, expanded)));
}

static void put_pci_function(struct tree *tree)
{
	char path[NAME_MAX], target[NAME_MAX];

	snprintf(path, sizeof(path), "sys/class/infiniband/%s", tree->profile->device);
	snprintf(target, sizeof(target), "../../" DEVICES "/%s", tree->profile->device);
	put_link(tree, path, target);
	put_link(tree, DEVICE "/device", "../../../" DEVICE_PCI_ADDRESS);
	put(tree, DEVICE "/device/vendor", "0x%04x\n", (uint16_t)DEVICE_VENDOR);
	put(tree, DEVICE "/device/device", "0x%04x\n", (uint16_t)tree->profile->vendor_part_id);
}

struct id_text {
	char bytes[sizeof("0000:0000:0000:0000")];
};

static struct id_text id_text(uint64_t id)
{
	struct id_text text;

	snprintf(text.bytes, sizeof(text.bytes), "%04x:%04x:%04x:%04x", (uint16_t)(id >> 48),
		 (uint16_t)(id >> 32), (uint16_t)(id >> 16), (uint16_t)id);
	return text;
}

/* An InfiniBand host's address is on the loopback interface. */
static void put_netdev(struct tree *tree, const struct host *host)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), DEVICE "/device/net/%s/",
		 host->spec.is_ethernet ? host->spec.netdev.name : LOOPBACK_NETDEV.name);
	make_directories(tree, path);
}

/* The formats are those of Linux's drivers/infiniband/core/sysfs.c. */
static void put_device(struct tree *tree, const struct host *host)
{
	put_pci_function(tree);
	put(tree, DEVICE "/node_type", "1: CA\n");
	put(tree, DEVICE "/node_guid", "%s\n", id_text(host->guid).bytes);
	put(tree, DEVICE "/sys_image_guid", "%s\n", id_text(host->guid).bytes);
	put(tree, DEVICE "/node_desc", "%s %s\n", host->spec.name, tree->profile->device);
	put(tree, DEVICE "/fw_ver", "%s\n", tree->profile->fw_ver);
	put(tree, DEVICE "/hw_rev", "%x\n", (uint32_t)tree->profile->hw_ver);
	put(tree, DEVICE "/hca_type", "%s\n", tree->profile->board_id);
	put(tree, DEVICE "/board_id", "%s\n", tree->profile->board_id);
	put(tree, DEVICE "/device/numa_node", "-1\n");
	put_netdev(tree, host);
}

static void put_infiniband(struct tree *tree, const struct host *host)
{
	put(tree, PORT "/link_layer", "InfiniBand\n");
	put(tree, PORT "/gid_attrs/types/0", "IB/RoCE v1\n");
}

static void put_ethernet(struct tree *tree, const struct host *host)
{
	const uint8_t *address = host->spec.address.s6_addr;

	put(tree, PORT "/link_layer", "Ethernet\n");
	put(tree, PORT "/gids/1", "%s:%s\n", id_text(load_be64(address)).bytes,
	    id_text(load_be64(address + 8)).bytes);
	put(tree, PORT "/gid_attrs/types/0", "RoCE v2\n");
	put(tree, PORT "/gid_attrs/types/1", "RoCE v2\n");
	put(tree, PORT "/gid_attrs/ndevs/0", "%s\n", host->spec.netdev.name);
	put(tree, PORT "/gid_attrs/ndevs/1", "%s\n", host->spec.netdev.name);
}

static void put_pkeys(struct tree *tree, const struct host *host, const struct port_attr *old)
{
	for (uint32_t i = 0; i < (host->spec.is_ethernet ? 1 : tree->profile->max_pkeys); i++) {
		char path[sizeof(PORT "/pkeys/4294967295")];

		snprintf(path, sizeof(path), PORT "/pkeys/%u", i);
		if (!old || old->pkeys[i] != host->port.pkeys[i])
			put(tree, path, "0x%04x\n", host->port.pkeys[i]);
	}
}

/* Writes what differs from @old, or everything if that is NULL. The state comes last. */
static void put_port_attr(struct tree *tree, const struct host *host, const struct port_attr *old)
{
	static const char *const states[] = { "NOP", "DOWN", "INIT", "ARMED", "ACTIVE" };
	static const char *const physical_states[] = {
		[PHYSICAL_POLLING] = "Polling",
		[PHYSICAL_DISABLED] = "Disabled",
		[PHYSICAL_LINK_UP] = "LinkUp",
	};
	const struct port_attr *new = &host->port;

	put_pkeys(tree, host, old);
	if (!old || old->lid != new->lid)
		put(tree, PORT "/lid", "0x%x\n", new->lid);
	if (!old || old->sm_lid != new->sm_lid)
		put(tree, PORT "/sm_lid", "0x%x\n", new->sm_lid);
	if (!old || old->sm_sl != new->sm_sl)
		put(tree, PORT "/sm_sl", "%u\n", new->sm_sl);
	if (!old || old->capabilities != new->capabilities)
		put(tree, PORT "/cap_mask", "0x%08x\n", new->capabilities);
	if (!old || old->subnet_prefix != new->subnet_prefix)
		put(tree, PORT "/gids/0", "%s:%s\n", id_text(new->subnet_prefix).bytes,
		    id_text(host->guid).bytes);
	if (!old || old->physical_state != new->physical_state)
		put(tree, PORT "/phys_state", "%u: %s\n", new->physical_state,
		    physical_states[new->physical_state]);
	if (!old || old->state != new->state)
		put(tree, PORT "/state", "%u: %s\n", new->state, states[new->state]);
}

static void put_port(struct tree *tree, const struct host *host)
{
	put_port_attr(tree, host, NULL);
	put(tree, PORT "/rate", "%s\n", profile_rate_text(tree->profile).bytes);
	put(tree, PORT "/lid_mask_count", "0\n");
	(host->spec.is_ethernet ? put_ethernet : put_infiniband)(tree, host);
}

/* The library puts the value in, for each reader: see preload/sysfs/counter_files.h. */
static void put_counters(struct tree *tree)
{
	make_directories(tree, PORT "/counters/");
	make_directories(tree, PORT "/hw_counters/");
	for (int i = 0; i < PORT_COUNTER_COUNT; i++) {
		char path[NAME_MAX], expanded[PATH_MAX];

		snprintf(path, sizeof(path), PORT "/%s", port_counter_file(i));
		check(tree, mknodat(tree->fd, expand(tree, path, expanded), S_IFREG | 0444, 0));
	}
	put(tree, PORT "/hw_counters/lifespan", "0\n");
}

static void put_interfaces(struct tree *tree)
{
	put(tree, UVERBS "/abi_version", "%d\n", IB_USER_VERBS_ABI_VERSION);
	put(tree, UVERBS "/" DEVICE_NODE "/ibdev", "%s\n", tree->profile->device);
	put(tree, UVERBS "/" DEVICE_NODE "/dev", "%d:%d\n", INFINIBAND_MAJOR, UVERBS_MINOR);
	put_node(tree, "dev/infiniband/" DEVICE_NODE);
	put(tree, "sys/class/misc/rdma_cm/abi_version", "%d\n", RDMA_USER_CM_ABI_VERSION);
	put(tree, "sys/class/misc/rdma_cm/dev", "%d:%d\n", MISC_MAJOR, UCMA_MINOR);
	put_node(tree, "dev/infiniband/rdma_cm");
}

static void put_management(struct tree *tree)
{
	put(tree, UMAD "/abi_version", "%d\n", IB_USER_MAD_ABI_VERSION);
	put(tree, UMAD "/" UMAD_NODE "/ibdev", "%s\n", tree->profile->device);
	put(tree, UMAD "/" UMAD_NODE "/port", "1\n");
	put(tree, UMAD "/" ISSM_NODE "/ibdev", "%s\n", tree->profile->device);
	put(tree, UMAD "/" ISSM_NODE "/port", "1\n");
	put(tree, UMAD "/" UMAD_NODE "/dev", "%d:%d\n", INFINIBAND_MAJOR, UMAD_MINOR);
	put(tree, UMAD "/" ISSM_NODE "/dev", "%d:%d\n", INFINIBAND_MAJOR, ISSM_MINOR);
	put_node(tree, "dev/infiniband/" UMAD_NODE);
	put_node(tree, "dev/infiniband/" ISSM_NODE);
	make_directories(tree, MANAGER_LOGS);
	make_directories(tree, MANAGER_CACHE "/");
}

#define DAT_ENTRY(name, library, parameters) \
	name " u2.0 nonthreadsafe default " library ".so.2 dapl.2.0 \"" parameters "\" \"\"\n"

/*
 * The plain name goes to scm, which finds a server on any host at localhost. So do the name of
 * the first port in the registries of OpenIB, and that in the one that DAPL installs.
 */
static void put_dat_registry(struct tree *tree, const struct host *host)
{
	const struct in6_addr *address = &host->spec.address;
	char text[INET6_ADDRSTRLEN];

	if (IN6_IS_ADDR_V4MAPPED(address))
		inet_ntop(AF_INET, &address->s6_addr32[3], text, sizeof(text));
	else
		inet_ntop(AF_INET6, address, text, sizeof(text));
	/* clang-format off */
	put(tree, DEVICE "/" DAT_REGISTRY,
	    DAT_ENTRY("%1$s", "libdaploscm", "%1$s 1")
	    DAT_ENTRY("%1$s-scm", "libdaploscm", "%1$s 1")
	    DAT_ENTRY("%1$s-ucm", "libdaploucm", "%1$s 1")
	    DAT_ENTRY("%1$s-cma", "libdaplofa", "%2$s 0")
	    DAT_ENTRY("%1$sa", "libdaploscm", "%1$s 1")
	    DAT_ENTRY("ofa-v2-%1$s-1", "libdaploscm", "%1$s 1"),
	    tree->profile->device, text);
	/* clang-format on */
}

static int write_tree(const struct agent *agent, const struct host *host,
		      const struct profile *profile, const char *root)
{
	struct tree run_dir = { .fd = agent->run_dir.fd };
	struct tree tree = { .profile = profile };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/", root);
	make_directories(&run_dir, path);
	if (run_dir.error)
		return run_dir.error;
	tree.fd = openat(run_dir.fd, root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (tree.fd < 0)
		return -errno;
	put_device(&tree, host);
	put_port(&tree, host);
	put_counters(&tree);
	put_interfaces(&tree);
	if (!host->spec.is_ethernet)
		put_management(&tree);
	put_dat_registry(&tree, host);
	close(tree.fd);
	return tree.error;
}

static struct sysfs_reply name_tree(const struct host *host, const struct profile *profile)
{
	struct sysfs_reply reply = { "" };
	char packed[PROFILE_PACKED_SIZE];

	profile_pack(profile, packed);
	if (profile_is_default(profile))
		snprintf(reply.tree, sizeof(reply.tree), SYSFS_DIRECTORY "/%s", host->spec.name);
	else
		snprintf(reply.tree, sizeof(reply.tree), SYSFS_DIRECTORY "/%s@%016" PRIx64,
			 host->spec.name, hash_string(packed));
	return reply;
}

static bool has_tree(const struct host *host, const struct sysfs_reply *name)
{
	list_for_each(known, &host->trees, struct known_tree, node) {
		if (!strcmp(known->name.tree, name->tree))
			return true;
	}
	return false;
}

static int add_tree(struct agent *agent, struct host *host, const struct profile *profile,
		    const struct sysfs_reply *name)
{
	struct known_tree *known = malloc(sizeof(*known));
	int error = known ? write_tree(agent, host, profile, name->tree) : -ENOMEM;

	if (error) {
		free(known);
		return error;
	}
	*known = (struct known_tree){ .name = *name, .profile = *profile };
	list_append(&host->trees, &known->node);
	agent->hooks->adapter_described(agent, host, profile);
	return 0;
}

void sysfs_show_port(const struct agent *agent, const struct host *host,
		     const struct port_attr *old)
{
	list_for_each(known, &host->trees, struct known_tree, node) {
		struct tree tree = { .profile = &known->profile };

		tree.fd = openat(agent->run_dir.fd, known->name.tree,
				 O_PATH | O_DIRECTORY | O_CLOEXEC);
		check(&tree, tree.fd);
		put_port_attr(&tree, host, old);
		sys_close(tree.fd);
		if (tree.error)
			log_error("cannot update %s/%s: %s", agent->run_dir.path, known->name.tree,
				  strerror(-tree.error));
	}
}

int sysfs_obtain_tree(struct agent *agent, struct host *host, const struct profile *profile,
		      struct sysfs_reply *name)
{
	*name = name_tree(host, profile);
	return has_tree(host, name) ? 0 : add_tree(agent, host, profile, name);
}

void sysfs_remove_trees(const struct agent *agent, struct host *host)
{
	list_for_each_safe(known, &host->trees, struct known_tree, node) {
		char path[sizeof(known->name.tree) + sizeof("/sys")];

		/* A subnet manager's logs and cache stay. */
		snprintf(path, sizeof(path), "%s/sys", known->name.tree);
		run_dir_remove(&agent->run_dir, path);
		snprintf(path, sizeof(path), "%s/dev", known->name.tree);
		run_dir_remove(&agent->run_dir, path);
		list_remove(&known->node);
		free(known);
	}
}

void sysfs_forget(struct host *host)
{
	list_for_each_safe(known, &host->trees, struct known_tree, node)
		free(known);
}
