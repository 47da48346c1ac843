#include "agent/sysfs.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_user_cm.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "agent/host.h"
#include "base/bytes.h"
#include "control/identity.h"

#define DEVICE "sys/class/infiniband/" DEVICE_NAME
#define PORT DEVICE "/ports/1"
#define UVERBS "sys/class/infiniband_verbs"

/* A file is written under this name, which no process can see, and then moved into place. */
#define DRAFT "draft"

/* After a failure, the later steps do nothing. */
struct tree {
	int fd;
	int error;
};

static void check(struct tree *tree, int result)
{
	if (result < 0 && errno != EEXIST && !tree->error)
		tree->error = -errno;
}

/* Makes each directory in @path that a slash follows. */
static void make_directories(struct tree *tree, const char *path)
{
	for (const char *end = path; !tree->error && (end = strchr(end + 1, '/'));) {
		char directory[PATH_MAX];

		snprintf(directory, sizeof(directory), "%.*s", (int)(end - path), path);
		check(tree, mkdirat(tree->fd, directory, 0755));
	}
}

PRINTF_LIKE(3, 4) static void put(struct tree *tree, const char *path, const char *format, ...)
{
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
		check(tree, renameat(tree->fd, DRAFT, tree->fd, path));
}

/* Clients check that a node is a character device which they may read and write. */
static void put_node(struct tree *tree, const char *path)
{
	make_directories(tree, path);
	check(tree, symlinkat("/dev/null", tree->fd, path));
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
	put(tree, DEVICE "/node_type", "1: CA\n");
	put(tree, DEVICE "/node_guid", "%s\n", id_text(host->guid).bytes);
	put(tree, DEVICE "/sys_image_guid", "%s\n", id_text(host->guid).bytes);
	put(tree, DEVICE "/node_desc", "%s " DEVICE_NAME "\n", host->spec.name);
	put(tree, DEVICE "/fw_ver", DEVICE_FIRMWARE "\n");
	put(tree, DEVICE "/hw_rev", "%x\n", DEVICE_REVISION);
	put(tree, DEVICE "/hca_type", DEVICE_MODEL "\n");
	put(tree, DEVICE "/board_id", DEVICE_MODEL "\n");
	put(tree, DEVICE "/device/numa_node", "-1\n");
	put_netdev(tree, host);
}

static void put_infiniband(struct tree *tree, const struct host *host)
{
	put(tree, PORT "/link_layer", "InfiniBand\n");
	put(tree, PORT "/cap_mask", "0x%08x\n", PORT_CAPABILITIES);
	put(tree, PORT "/sm_lid", "0x%x\n", SM_LID);
	put(tree, PORT "/gid_attrs/types/0", "IB/RoCE v1\n");
}

static void put_ethernet(struct tree *tree, const struct host *host)
{
	const uint8_t *address = host->spec.address.s6_addr;

	put(tree, PORT "/link_layer", "Ethernet\n");
	put(tree, PORT "/cap_mask", "0x%08x\n", ETHERNET_PORT_CAPABILITIES);
	put(tree, PORT "/sm_lid", "0x0\n");
	put(tree, PORT "/gids/1", "%s:%s\n", id_text(load_be64(address)).bytes,
	    id_text(load_be64(address + 8)).bytes);
	put(tree, PORT "/gid_attrs/types/0", "RoCE v2\n");
	put(tree, PORT "/gid_attrs/types/1", "RoCE v2\n");
	put(tree, PORT "/gid_attrs/ndevs/0", "%s\n", host->spec.netdev.name);
	put(tree, PORT "/gid_attrs/ndevs/1", "%s\n", host->spec.netdev.name);
}

static void put_port(struct tree *tree, const struct host *host)
{
	put(tree, PORT "/state", "4: ACTIVE\n");
	put(tree, PORT "/phys_state", "5: LinkUp\n");
	put(tree, PORT "/rate", PORT_RATE "\n");
	put(tree, PORT "/lid", "0x%x\n", host->lid);
	put(tree, PORT "/lid_mask_count", "0\n");
	put(tree, PORT "/sm_sl", "0\n");
	put(tree, PORT "/gids/0", "%s:%s\n", id_text(SUBNET_PREFIX).bytes,
	    id_text(host->guid).bytes);
	put(tree, PORT "/pkeys/0", "0xffff\n");
	(host->spec.is_ethernet ? put_ethernet : put_infiniband)(tree, host);
}

static void put_interfaces(struct tree *tree)
{
	put(tree, UVERBS "/abi_version", "%d\n", IB_USER_VERBS_ABI_VERSION);
	put(tree, UVERBS "/" DEVICE_NODE "/ibdev", DEVICE_NAME "\n");
	put_node(tree, "dev/infiniband/" DEVICE_NODE);
	put(tree, "sys/class/misc/rdma_cm/abi_version", "%d\n", RDMA_USER_CM_ABI_VERSION);
	put_node(tree, "dev/infiniband/rdma_cm");
}

#define DAT_ENTRY(suffix, library, parameters)                                                   \
	DEVICE_NAME suffix " u2.0 nonthreadsafe default " library ".so.2 dapl.2.0 \"" parameters \
			   "\" \"\"\n"

/* The plain name goes to scm, which finds a server on any host at localhost. */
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
	    DAT_ENTRY("", "libdaploscm", DEVICE_NAME " 1")
	    DAT_ENTRY("-scm", "libdaploscm", DEVICE_NAME " 1")
	    DAT_ENTRY("-ucm", "libdaploucm", DEVICE_NAME " 1")
	    DAT_ENTRY("-cma", "libdaplofa", "%s 0"),
	    text);
	/* clang-format on */
}

static int write_tree(const struct agent *agent, const struct host *host)
{
	struct tree home = { .fd = agent->home.fd };
	struct tree tree = { 0 };
	char root[sizeof(SYSFS_DIRECTORY "//") + NAME_SIZE];

	snprintf(root, sizeof(root), SYSFS_DIRECTORY "/%s/", host->spec.name);
	make_directories(&home, root);
	if (home.error)
		return home.error;
	tree.fd = openat(home.fd, root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (tree.fd < 0)
		return -errno;
	put_device(&tree, host);
	put_port(&tree, host);
	put_interfaces(&tree);
	put_dat_registry(&tree, host);
	close(tree.fd);
	return tree.error;
}

int serve_sysfs(struct call *call)
{
	struct host_spec spec;
	struct host *host;
	int error;

	memcpy(&spec, call->request.body, sizeof(spec));
	error = host_obtain(call, &spec, &host);
	if (error || host->has_sysfs)
		return error;
	error = write_tree(call->agent, host);
	if (error)
		return refuse(call, error, "the agent cannot write in %.500s: %s",
			      call->agent->home.path, strerror(-error));
	host->has_sysfs = true;
	return 0;
}
