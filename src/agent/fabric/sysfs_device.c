/* A device's files, its PCI function's and its nodes'. The formats are those of Linux. */
#include <arpa/inet.h>
#include <linux/pci_regs.h>
#include <rdma/ib_user_mad.h>
#include <rdma/rdma_user_cm.h>
#include <stdio.h>

#include "agent/fabric/sysfs_tree.h"
#include "base/append.h"

#define UMAD "sys/class/infiniband_mad"
#define UVERBS "sys/class/infiniband_verbs"

#define PCI_CLASS_ETHERNET 0x020000
#define PCI_CLASS_INFINIBAND 0x020700

/* The library shows it as a character device: see preload/sysfs/sysfs.h. */
static void put_node(struct tree *tree, const char *name)
{
	tree_put_empty(tree, short_text("dev/infiniband/%s", name).bytes, 0666);
}

/* Returns false if this machine has no such NUMA node. */
static bool copy_from_node(struct tree *tree, const char *path, const char *name)
{
	FILE *file = fopen(short_text("/sys/devices/system/node/node%u/%s",
				      (unsigned int)tree->profile->numa_node, name)
				   .bytes,
			   "re");
	char line[PATH_MAX];
	bool has_line = file && fgets(line, sizeof(line), file);

	if (file)
		fclose(file);
	if (has_line)
		tree_put(tree, path, "%s", line);
	return has_line;
}

static void put_local_cpus(struct tree *tree)
{
	uint32_t count = (uint32_t)max_u64((uint64_t)sysconf(_SC_NPROCESSORS_CONF), 1);
	char mask[PATH_MAX] = "";

	if (copy_from_node(tree, FUNCTION "/local_cpulist", "cpulist") &&
	    copy_from_node(tree, FUNCTION "/local_cpus", "cpumap"))
		return;
	append_text(mask, sizeof(mask), "%x", UINT32_MAX >> (31 - (count - 1) % 32));
	for (uint32_t word = 0; word < (count - 1) / 32; word++)
		append_text(mask, sizeof(mask), ",ffffffff");
	tree_put(tree, FUNCTION "/local_cpus", "%s\n", mask);
	tree_put(tree, FUNCTION "/local_cpulist", "%s\n",
		 count > 1 ? short_text("0-%u", count - 1).bytes : "0");
}

static void put_pcie_link(struct tree *tree)
{
	static const char *const speeds[] = { "2.5", "5.0", "8.0", "16.0", "32.0", "64.0" };
	const char *speed = speeds[tree->profile->pcie_generation - 1];
	unsigned int width = (unsigned int)tree->profile->pcie_width;

	tree_put(tree, FUNCTION "/current_link_speed", "%s GT/s PCIe\n", speed);
	tree_put(tree, FUNCTION "/max_link_speed", "%s GT/s PCIe\n", speed);
	tree_put(tree, FUNCTION "/current_link_width", "%u\n", width);
	tree_put(tree, FUNCTION "/max_link_width", "%u\n", width);
}

/* libpci ends the program if a function lacks one of these. There is no region and no interrupt. */
static void put_configuration(struct tree *tree, uint16_t vendor, uint16_t part, uint32_t class)
{
	const uint32_t header[PCI_STD_HEADER_SIZEOF / 4] = {
		[PCI_VENDOR_ID / 4] = htole32((uint32_t)part << 16 | vendor),
		[PCI_CLASS_REVISION / 4] = htole32(class << 8),
		[PCI_SUBSYSTEM_VENDOR_ID / 4] = htole32(vendor),
	};

	tree_put_bytes(tree, FUNCTION "/config", header, sizeof(header));
	tree_put(tree, FUNCTION "/vendor", "0x%04x\n", vendor);
	tree_put(tree, FUNCTION "/device", "0x%04x\n", part);
	tree_put(tree, FUNCTION "/class", "0x%06x\n", class);
	tree_put(tree, FUNCTION "/revision", "0x00\n");
	tree_put(tree, FUNCTION "/subsystem_vendor", "0x%04x\n", vendor);
	tree_put(tree, FUNCTION "/subsystem_device", "0x0000\n");
	tree_put(tree, FUNCTION "/irq", "0\n");
	tree_put(tree, FUNCTION "/resource", "0x%1$016x 0x%1$016x 0x%1$016x\n", 0);
}

static void put_pci_function(struct tree *tree)
{
	const struct profile *profile = tree->profile;
	const struct short_text address = tree_pci_address(tree);
	uint32_t class = tree->host->spec.is_ethernet ? PCI_CLASS_ETHERNET : PCI_CLASS_INFINIBAND;
	uint16_t vendor = (uint16_t)profile->pci_vendor, part = (uint16_t)profile->vendor_part_id;

	put_configuration(tree, vendor, part, class);
	tree_put(tree, FUNCTION "/numa_node", "%s\n",
		 profile_format(profile, &profile_keys[KEY_numa_node]).bytes);
	tree_put(tree, FUNCTION "/uevent",
		 "DRIVER=%s\nPCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SLOT_NAME=%s\n", profile->driver,
		 class, vendor, part, address.bytes);
	put_local_cpus(tree);
	put_pcie_link(tree);
	tree_make_directories(tree, short_text("sys/bus/pci/drivers/%s/", profile->driver).bytes);
	tree_put_link(tree, FUNCTION "/driver",
		      short_text("../../../bus/pci/drivers/%s", profile->driver).bytes);
	tree_put_link(tree, FUNCTION "/subsystem", "../../../bus/pci");
	tree_put_link(tree, short_text("sys/bus/pci/devices/%s", address.bytes).bytes,
		      short_text("../../../devices/" DEVICE_PCI_ROOT "/%s", address.bytes).bytes);
}

static void put_identity(struct tree *tree)
{
	const struct profile *profile = tree->profile;
	const struct short_text address = tree_pci_address(tree), guid = id_text(tree->host->guid);

	tree_put_link(tree, short_text("sys/class/infiniband/%s", profile->device).bytes,
		      short_text("../../devices/" DEVICE_PCI_ROOT "/%s/infiniband/%s",
				 address.bytes, profile->device)
			      .bytes);
	tree_put_link(tree, DEVICE "/device", short_text("../../../%s", address.bytes).bytes);
	tree_put(tree, DEVICE "/node_type", "%s\n",
		 profile->transport == IBV_TRANSPORT_IWARP ? "4: RNIC" : "1: CA");
	tree_put(tree, DEVICE "/node_guid", "%s\n", guid.bytes);
	tree_put(tree, DEVICE "/sys_image_guid", "%s\n", guid.bytes);
	tree_put(tree, DEVICE "/node_desc", "%s %s\n", tree->host->spec.name, profile->device);
	tree_put(tree, DEVICE "/fw_ver", "%s\n", profile->fw_ver);
	tree_put(tree, DEVICE "/hw_rev", "%x\n", (uint32_t)profile->hw_ver);
	tree_put(tree, DEVICE "/hca_type", "%s\n", profile->board_id);
	tree_put(tree, DEVICE "/board_id", "%s\n", profile->board_id);
}

/* The files of one device node in the directory of its class. */
static void put_class_entry(struct tree *tree, const char *class, const char *kind, uint32_t index,
			    uint32_t first_minor)
{
	const struct short_text name = short_text("%s%u", kind, index);
	const struct short_text directory = short_text("%s/%s", class, name.bytes);

	tree_put(tree, short_text("%s/ibdev", directory.bytes).bytes, "%s\n",
		 tree->profile->device);
	tree_put(tree, short_text("%s/dev", directory.bytes).bytes, "%d:%u\n", INFINIBAND_MAJOR,
		 first_minor + index);
	tree_put_link(
		tree, short_text("%s/device", directory.bytes).bytes,
		short_text("../../../devices/" DEVICE_PCI_ROOT "/%s", tree_pci_address(tree).bytes)
			.bytes);
	tree_put_link(tree,
		      short_text("%s/%s/%s", FUNCTION, strrchr(class, '/') + 1, name.bytes).bytes,
		      short_text("../../../..%s", strchr(directory.bytes, '/')).bytes);
	put_node(tree, name.bytes);
}

static void put_interfaces(struct tree *tree)
{
	tree_put(tree, UVERBS "/abi_version", "%d\n", IB_USER_VERBS_ABI_VERSION);
	put_class_entry(tree, UVERBS, "uverbs", rail_device(tree->host->spec.rail), UVERBS_MINOR);
	tree_put(tree, "sys/class/misc/rdma_cm/abi_version", "%d\n", RDMA_USER_CM_ABI_VERSION);
	tree_put(tree, "sys/class/misc/rdma_cm/dev", "%d:%d\n", MISC_MAJOR, UCMA_MINOR);
	put_node(tree, "rdma_cm");
}

void tree_put_management(struct tree *tree, uint32_t umad_index)
{
	unsigned int port = rail_port_num(tree->host->spec.rail);

	tree_put(tree, UMAD "/abi_version", "%d\n", IB_USER_MAD_ABI_VERSION);
	put_class_entry(tree, UMAD, "umad", umad_index, UMAD_MINOR);
	put_class_entry(tree, UMAD, "issm", umad_index, ISSM_MINOR);
	tree_put(tree, short_text(UMAD "/umad%u/port", umad_index).bytes, "%u\n", port);
	tree_put(tree, short_text(UMAD "/issm%u/port", umad_index).bytes, "%u\n", port);
	tree_make_directories(tree, MANAGER_LOGS);
	tree_make_directories(tree, MANAGER_CACHE "/");
}

#define DAT_ENTRY(name, library, parameters) \
	name " u2.0 nonthreadsafe default " library ".so.2 dapl.2.0 \"" parameters "\" \"\"\n"

/*
 * The plain name goes to scm, which finds a server on any host at localhost. So do the name of
 * the first port in the registries of OpenIB, and that in the one that DAPL installs.
 */
static void put_dat_registry(struct tree *tree)
{
	const struct in6_addr *address = &tree->host->spec.address;
	char text[INET6_ADDRSTRLEN];

	if (IN6_IS_ADDR_V4MAPPED(address))
		inet_ntop(AF_INET, &address->s6_addr32[3], text, sizeof(text));
	else
		inet_ntop(AF_INET6, address, text, sizeof(text));
	/* clang-format off */
	tree_put(tree, DEVICE "/" DAT_REGISTRY,
	    DAT_ENTRY("%1$s", "libdaploscm", "%1$s 1")
	    DAT_ENTRY("%1$s-scm", "libdaploscm", "%1$s 1")
	    DAT_ENTRY("%1$s-ucm", "libdaploucm", "%1$s 1")
	    DAT_ENTRY("%1$s-cma", "libdaplofa", "%2$s 0")
	    DAT_ENTRY("%1$sa", "libdaploscm", "%1$s 1")
	    DAT_ENTRY("ofa-v2-%1$s-1", "libdaploscm", "%1$s 1"),
	    tree->profile->device, text);
	/* clang-format on */
}

void tree_put_device(struct tree *tree)
{
	put_pci_function(tree);
	put_identity(tree);
	put_interfaces(tree);
	put_dat_registry(tree);
}
