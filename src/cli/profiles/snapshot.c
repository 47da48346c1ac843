/* `verbena snapshot`: asks this machine's adapters what they are, and prints that as a profile. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/number.h"
#include "cli/cli.h"
#include "cli/profiles/observed.h"

#define VERBS_LIBRARY "libibverbs.so.1"

/* No other subcommand needs that library. Its header has a macro for the name of the last. */
static struct {
	__typeof__(ibv_get_device_list) *get_device_list;
	__typeof__(ibv_free_device_list) *free_device_list;
	__typeof__(ibv_open_device) *open_device;
	__typeof__(ibv_close_device) *close_device;
	__typeof__(ibv_query_device) *query_device;
	__typeof__(ibv_query_gid) *query_gid;
	int (*query_port)(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
} verbs;

#define FIND(library, name) (verbs.name = (__typeof__(verbs.name))dlsym(library, "ibv_" #name))

static bool load_verbs(void)
{
	void *library = dlopen(VERBS_LIBRARY, RTLD_NOW);

	if (library && FIND(library, get_device_list) && FIND(library, free_device_list) &&
	    FIND(library, open_device) && FIND(library, close_device) &&
	    FIND(library, query_device) && FIND(library, query_gid) && FIND(library, query_port))
		return true;
	log_error("snapshot needs " VERBS_LIBRARY ": %.500s", dlerror());
	return false;
}

/* The first line of a file in the device's directory in sysfs, or nothing. */
static struct profile_text read_file(const struct ibv_device *device, const char *name)
{
	struct profile_text text = { "" };
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", device->ibdev_path, name);
	file = fopen(path, "re");
	if (!file)
		return text;
	if (!fgets(text.bytes, sizeof(text.bytes), file))
		text.bytes[0] = '\0';
	text.bytes[strcspn(text.bytes, "\n")] = '\0';
	fclose(file);
	return text;
}

/* Drivers leave at 0 what they do not count. */
static void give_number(struct loaded_profile *loaded, enum profile_key_index key, uint64_t value)
{
	if (value >= profile_keys[key].least)
		profile_give(loaded, key, value);
}

static void give_name(struct loaded_profile *loaded, enum profile_key_index key, const char *text)
{
	profile_make_name((char *)&loaded->stated + profile_keys[key].offset, text, strlen(text));
	loaded->is_given[key] = *text;
}

static void take_driver(struct loaded_profile *loaded, const struct ibv_device *device)
{
	char path[PATH_MAX], target[PATH_MAX] = "";

	snprintf(path, sizeof(path), "%s/device/driver", device->ibdev_path);
	if (readlink(path, target, sizeof(target) - 1) > 0)
		give_name(loaded, KEY_driver, basename(target));
}

/* A device that is on no PCI bus has none of these files. */
static void take_place(struct loaded_profile *loaded, const struct ibv_device *device)
{
	static const long gigatransfers[] = { 2, 5, 8, 16, 32, 64 };
	long speed = strtol(read_file(device, "device/current_link_speed").bytes, NULL, 10);
	uint64_t number;

	take_driver(loaded, device);
	if (parse_number(read_file(device, "device/vendor").bytes, 0, UINT16_MAX, &number))
		profile_give(loaded, KEY_pci_vendor, number);
	if (parse_number(read_file(device, "device/current_link_width").bytes, 1, 32, &number))
		profile_give(loaded, KEY_pcie_width, number);
	for (size_t i = 0; i < ARRAY_SIZE(gigatransfers); i++) {
		if (speed == gigatransfers[i])
			profile_give(loaded, KEY_pcie_generation, i + 1);
	}
	loaded->is_given[KEY_numa_node] =
		profile_parse(&loaded->stated, &profile_keys[KEY_numa_node],
			      read_file(device, "device/numa_node").bytes);
}

static void take_limits(struct loaded_profile *loaded, const struct ibv_device_attr *attr)
{
#define TAKE(field) give_number(loaded, KEY_##field, (uint32_t)attr->field)
	TAKE(vendor_id);
	TAKE(vendor_part_id);
	TAKE(hw_ver);
	TAKE(max_qp);
	TAKE(max_qp_wr);
	TAKE(max_sge);
	TAKE(max_sge_rd);
	TAKE(max_qp_rd_atom);
	TAKE(max_qp_init_rd_atom);
	TAKE(max_pkeys);
	TAKE(max_cq);
	TAKE(max_cqe);
	TAKE(max_pd);
	TAKE(max_mr);
	TAKE(max_mw);
	TAKE(max_ah);
	TAKE(max_srq);
	TAKE(max_srq_wr);
	TAKE(max_srq_sge);
	TAKE(max_mcast_grp);
	TAKE(max_mcast_qp_attach);
#undef TAKE
	give_number(loaded, KEY_max_mr_size, attr->max_mr_size);
	profile_give(loaded, KEY_atomics, attr->atomic_cap != IBV_ATOMIC_NONE);
	observe_flags(loaded, attr->device_cap_flags);
}

/* As ibv_query_device_ex(), which is inline, and would need the library at link time. */
static int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, query_device_ex);

	if (extended && !extended->query_device_ex(context, NULL, attr, sizeof(*attr)))
		return 0;
	*attr = (struct ibv_device_attr_ex){ 0 };
	return verbs.query_device(context, &attr->orig_attr);
}

/* A port with no link may report a value that stands for none. */
static void give_choice(struct loaded_port *port, enum profile_key_index key, uint64_t value)
{
	if (profile_find_choice(&profile_keys[key], value))
		port_give(port, key, value);
}

static void take_gids(struct loaded_port *port, struct ibv_context *context, uint8_t number)
{
	for (int index = 0; index < MAX_GIDS && (uint64_t)index < port->stated.gid_tbl_len;
	     index++) {
		char name[sizeof("ports/255/gid_attrs/types/-2147483648")];
		union {
			union ibv_gid gid;
			struct in6_addr address;
		} entry;

		snprintf(name, sizeof(name), "ports/%u/gid_attrs/types/%d", number, index);
		if (!verbs.query_gid(context, number, index, &entry.gid))
			observe_gid(port, (uint64_t)index, &entry.address,
				    strstr(read_file(context->device, name).bytes, "v1"));
	}
}

static int take_port(struct loaded_profile *loaded, struct ibv_context *context, uint8_t number)
{
	struct loaded_port *port = &loaded->ports[number - 1];
	struct ibv_port_attr attr = { 0 };
	int error = verbs.query_port(context, number, &attr);

	if (error)
		return error;
	give_choice(port, KEY_link_layer, attr.link_layer);
	give_choice(port, KEY_max_mtu, attr.max_mtu);
	give_choice(port, KEY_active_mtu, attr.active_mtu);
	give_choice(port, KEY_active_width, attr.active_width);
	give_choice(port, KEY_active_speed, attr.active_speed);
	port_give(port, KEY_state, attr.state == IBV_PORT_ACTIVE ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	port_give(port, KEY_gid_tbl_len, max_u32((uint32_t)attr.gid_tbl_len, 1));
	take_gids(port, context, number);
	if (number == 1)
		give_number(loaded, KEY_max_msg_sz, attr.max_msg_sz);
	return 0;
}

/* Returns 0 or an errno. */
static int take_device(struct loaded_profile *loaded, struct ibv_context *context)
{
	struct ibv_device *device = context->device;
	struct ibv_device_attr_ex attr = { 0 };
	int error = query_device(context, &attr);
	uint32_t port_count = min_u32(attr.orig_attr.phys_port_cnt, MAX_DEVICE_PORTS);

	if (error)
		return error;
	attr.orig_attr.fw_ver[sizeof(attr.orig_attr.fw_ver) - 1] = '\0';
	give_name(loaded, KEY_device, device->name);
	give_name(loaded, KEY_fw_ver, attr.orig_attr.fw_ver);
	give_name(loaded, KEY_board_id, read_file(device, "board_id").bytes);
	profile_give(loaded, KEY_transport, (uint64_t)device->transport_type);
	give_number(loaded, KEY_phys_port_cnt, port_count);
	give_number(loaded, KEY_num_comp_vectors, (uint32_t)context->num_comp_vectors);
	profile_give(loaded, KEY_odp, !!(attr.odp_caps.general_caps & IBV_ODP_SUPPORT));
	profile_give(loaded, KEY_timestamps, !!attr.completion_timestamp_mask);
	profile_give(loaded, KEY_max_dm_size, attr.max_dm_size);
	take_limits(loaded, &attr.orig_attr);
	take_place(loaded, device);
	if (attr.orig_attr.phys_port_cnt > port_count)
		log_error("note: %s has more than %d ports; using the first two",
			  loaded->stated.device, MAX_DEVICE_PORTS);
	for (uint32_t number = 1; !error && number <= port_count; number++)
		error = take_port(loaded, context, (uint8_t)number);
	return error;
}

/* Returns false, having said why, if it cannot be asked. One that Verbena cannot be is left out. */
static bool add_device(struct loaded_node *node, struct ibv_device *device)
{
	struct loaded_profile loaded = { .stated = default_profile, .path = "this machine" };
	struct ibv_context *context;
	int error;

	if (node->count == MAX_DEVICES ||
	    !profile_find_choice(&profile_keys[KEY_transport], (uint64_t)device->transport_type)) {
		log_error("note: leaving out %.64s, which %s", device->name,
			  node->count == MAX_DEVICES ? "comes after 16 devices" :
						       "is no InfiniBand, RoCE or iWARP adapter");
		return true;
	}
	context = verbs.open_device(device);
	error = context ? take_device(&loaded, context) : errno;
	if (context)
		verbs.close_device(context);
	if (!context || error) {
		log_error("cannot query %.64s: %s", device->name, strerror(error));
		return false;
	}
	strncpy(loaded.stated.name, "snapshot", PROFILE_TEXT_SIZE);
	strcpy(loaded.description, "What `verbena snapshot` found");
	if (observe_end(&loaded))
		return false;
	node->devices[node->count++] = loaded;
	return true;
}

static int run_snapshot(const struct settings *settings, char **operands)
{
	static struct loaded_node node;
	struct ibv_device **list;
	bool is_whole = true;

	if (!load_verbs())
		return EXIT_FAILURE;
	list = verbs.get_device_list(NULL);
	for (size_t i = 0; is_whole && list && list[i]; i++)
		is_whole = add_device(&node, list[i]);
	if (list)
		verbs.free_device_list(list);
	if (is_whole && !node.count)
		log_error("this machine has no adapter to copy; for Verbena's own, use "
			  "`verbena run -- verbena snapshot`");
	observe_node_end(&node);
	if (!is_whole || !node.count || profile_complete(&node))
		return EXIT_FAILURE;
	profile_print(&node);
	return EXIT_SUCCESS;
}

const struct command snapshot_command = {
	.name = "snapshot",
	.summary = "print a profile of this machine's adapters",
	.description =
		"Run it on a machine with real adapters. With --profile, the file that it prints gives\n"
		"a program the same devices, ports, kinds of GIDs, limits and NUMA nodes.\n",
	.examples = "  ssh node1 verbena snapshot >node.ini\n"
		    "  verbena run --profile node.ini -- ibv_devinfo\n",
	.keeps_profile = true,
	.run = run_snapshot,
};
