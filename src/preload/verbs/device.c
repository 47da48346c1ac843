/* The verbs that find, open and describe the device. */
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "check/check.h"
#include "control/settings/devices.h"
#include "control/settings/identity.h"
#include "device/memory/fork.h"
#include "device/objects/profile_limits.h"
#include "device/objects/query.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/srq.h"
#include "preload/libc/fault_handler.h"
#include "preload/libc/libc.h"
#include "preload/libc/mman.h"
#include "preload/sysfs/sysfs.h"
#include "preload/verbs/verbs.h"

/* librdmacm relies on their addresses never changing. Vendor libraries read just past each. */
static struct {
	struct ibv_device ibv;
	char zeroes[256];
} the_devices[MAX_DEVICES];

/* A device is the program's for as long as it has a list, and for good once it has opened it. */
static atomic_int list_count;
static atomic_bool was_opened[MAX_DEVICES];

/* The first call decides, as other threads may be reading the name from then on. */
static struct ibv_device *name_device(uint32_t index, const struct rail *first)
{
	static struct lock lock;
	struct ibv_device *device = &the_devices[index].ibv;
	const struct profile *profile = &first->profile;

	lock_acquire(&lock);
	if (!device->name[0]) {
		snprintf(device->name, sizeof(device->name), "%s", profile->device);
		snprintf(device->ibdev_path, sizeof(device->ibdev_path), "/sys/class/infiniband/%s",
			 profile->device);
		snprintf(device->dev_name, sizeof(device->dev_name), "uverbs%u", index);
		snprintf(device->dev_path, sizeof(device->dev_path),
			 "/sys/class/infiniband_verbs/uverbs%u", index);
		device->transport_type = (enum ibv_transport_type)profile->transport;
		device->node_type =
			profile->transport == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
	}
	lock_release(&lock);
	return device;
}

/* Takes any pointer, and returns -ENODEV if it is none of ours. */
static int index_of(const struct ibv_device *device)
{
	for (int index = 0; index < MAX_DEVICES; index++) {
		if (device == &the_devices[index].ibv)
			return index;
	}
	return -ENODEV;
}

static int list_devices(struct ibv_device ***made, int *count)
{
	struct settings settings;
	struct devices *devices;
	int error = settings_from_environment(&settings);

	if (!error)
		error = devices_load(&devices, &settings);
	if (error)
		return error;
	*made = calloc(devices->count + 1, sizeof(struct ibv_device *));
	for (uint32_t index = 0; *made && index < devices->count; index++)
		(*made)[index] = name_device(index, &devices->rails[rail_of(index, 1)]);
	if (*made && count)
		*count = (int)devices->count;
	devices_free(devices);
	return *made ? 0 : -ENOMEM;
}

VERB struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = NULL;

	check_start();
	fail_nth_start();
	if (count)
		*count = 0;
	if (try_as_errno(ibv_get_device_list, list_devices(&list, count)))
		return NULL;
	list_count++;
	filling(count, !count);
	return list;
}

VERB void ibv_free_device_list(struct ibv_device **list)
{
	list_count -= list != NULL;
	free(list);
}

VERB const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* With an index, clients would ask the kernel about the device by netlink. */
VERB int ibv_get_device_index(struct ibv_device *device)
{
	return -1;
}

VERB __be64 ibv_get_device_guid(struct ibv_device *device)
{
	int index = index_of(device);
	struct settings settings;

	if (index < 0 || settings_from_environment(&settings))
		return 0;
	return htobe64(rail_guid(settings.host.name, rail_of((uint32_t)index, 1)));
}

static bool is_set(const char *variable)
{
	const char *value = getenv(variable);

	return value && strcmp(value, "0") != 0;
}

/* Now, and not at the first region, since the program is less likely to have started its threads.
 */
static void prepare_for_regions(void)
{
	if (is_set("RDMAV_FORK_SAFE") || is_set("IBV_FORK_SAFE"))
		fork_safety_enable();
	fault_handler_install();
	mman_hooks_install();
}

VERB struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	int index = index_of(device);
	struct context *context;

	if (index < 0) {
		as_errno(-ENODEV);
		return NULL;
	}
	if (try_as_errno(ibv_open_device, context_open(device, (uint8_t)index, &context)))
		return NULL;
	if (!atomic_exchange(&was_opened[index], true) && !list_count) {
		OBSERVE(call_enter);
		log_mistake(RULE_DEVICE_AFTER_LIST, "ibv_open_device",
			    "the list that the device came in has been freed");
	}
	prepare_for_regions();
	verbs_install_ops(&context->verbs);
	return &context->verbs.context;
}

VERB int ibv_close_device(struct ibv_context *context)
{
	if (inject_call_error(TARGET_ibv_close_device) || as_errno(handle_check(context)))
		return -1;
	context_close(to_context(context));
	return 0;
}

VERB int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	int error = unless_injected(ibv_query_port_speed,
				    device_port(device_of(context), port) ? 0 : -EINVAL);

	if (!error)
		*speed = profile_rate(device_port(device_of(context), port)->profile);
	return as_errno(error);
}

/* The older verbs give zeroes for an empty entry. */
static int query_any_gid(struct ibv_context *context, uint8_t port, uint32_t index,
			 struct ibv_gid_entry *entry)
{
	int error = query_gid(context, port, index, entry);

	return error == -ENODATA ? 0 : error;
}

VERB int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;
	int error = unless_injected(ibv_query_gid,
				    handle_check(context) ?:
					    query_any_gid(context, port, (uint32_t)index, &entry));

	if (!error)
		*gid = entry.gid;
	return as_minus_one(filling(gid, error));
}

static int query_gid_entry(struct ibv_context *context, uint32_t port, uint32_t index,
			   struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(*entry))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "a GID query takes no flags");
	memset(entry, 0, entry_size);
	return query_gid(context, port, index, entry);
}

VERB int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
			   struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	return try_as_errno(
		ibv_query_gid,
		filling(entry, query_gid_entry(context, port, index, entry, flags, entry_size)));
}

/* Returns how many entries the device has in use, even beyond the @room for them. */
static ssize_t fill_gid_table(struct ibv_context *context, char *entries, size_t room,
			      size_t entry_size)
{
	const struct device *device = device_of(context);
	size_t count = 0;

	for (uint32_t port = 0; port < device->port_count; port++) {
		for (uint32_t i = 0; i < min_u32(device->ports[port].gid_count, MAX_GIDS); i++) {
			struct ibv_gid_entry entry;
			int error = query_gid(context, port + 1, i, &entry);

			if (error == -ENODATA)
				continue;
			if (error)
				return error;
			if (count < room)
				memcpy(memset(entries + count * entry_size, 0, entry_size), &entry,
				       sizeof(entry));
			count++;
		}
	}
	return (ssize_t)count;
}

VERB ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				  size_t room, uint32_t flags, size_t entry_size)
{
	ssize_t result = fail_nth_call(TARGET_ibv_query_gid_table);

	if (!result && (flags || entry_size < sizeof(*entries)))
		result = log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "a GID query takes no flags");
	if (!result)
		result = fill_gid_table(context, (char *)entries, room, entry_size);
	if (result > 0 && (size_t)result > room)
		result = log_refusal(-EINVAL, RULE_DEVICE_LIMIT,
				     "there is room for %zu GIDs, but the device has %zd", room,
				     result);
	return result < 0 ? -as_errno((int)result) : result;
}

/* The private form, in which 0 is InfiniBand or RoCE v1, and 1 is RoCE v2. */
VERB int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
			    unsigned int *type)
{
	struct ibv_gid_entry entry;
	int error =
		unless_injected(ibv_query_gid_type, query_any_gid(context, port, index, &entry));

	if (!error)
		*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return as_minus_one(error);
}

VERB int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	return try_as_minus_one(
		ibv_query_pkey,
		handle_check(context) ?:
			filling(pkey, query_pkey(context, port, (uint32_t)index, pkey)));
}

VERB int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	if (inject_call_error(TARGET_ibv_get_pkey_index))
		return -1;
	for (uint32_t index = 0; index < device_of(context)->ports[port == 2].pkey_count || !index;
	     index++) {
		__be16 entry;

		if (as_errno(query_pkey(context, port, index, &entry)))
			return -1;
		if (entry == pkey)
			return (int)index;
	}
	return as_minus_one(
		log_refusal(-ENOENT, RULE_PORT_INDEX, "the port has no P_Key 0x%x", be16toh(pkey)));
}

VERB int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return try_as_minus_one(ibv_get_async_event,
				handle_check(context) ?:
					filling(event, event_take(to_context(context)->async_events,
								  false, event)));
}

static void acknowledge(struct ibv_context *context, const struct object *object,
			struct acknowledgements acknowledgements)
{
	OBSERVE(events_acked, object, acknowledgements.count, 1);
	acknowledgements_add(acknowledgements, 1);
}

VERB void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_cq *cq = event->element.cq;
	struct ibv_srq *srq = event->element.srq;
	struct ibv_qp *qp = event->element.qp;

	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		acknowledge(cq->context, &to_cq(cq)->object,
			    ACKNOWLEDGEMENTS(cq, async_events_completed));
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		acknowledge(srq->context, &to_srq(srq)->object,
			    ACKNOWLEDGEMENTS(srq, events_completed));
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		acknowledge(qp->context, &to_qp(qp)->object,
			    ACKNOWLEDGEMENTS(qp, events_completed));
		break;
	default:
		break;
	}
}

VERB const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the text, without its last newline. */
VERB int ibv_read_sysfs_file(const char *directory, const char *file, char *text, size_t size)
{
	char path[PATH_MAX];
	ssize_t length;
	int fd;

	if (snprintf(path, sizeof(path), "%s/%s", directory, file) >= (int)sizeof(path))
		return (int)libc_result(-ENAMETOOLONG);
	fd = sys_open(SYSFS_PATH(path), O_RDONLY);
	length = fd < 0 ? fd : sys_read(fd, text, size);
	sys_close(fd);
	if (length > 0 && text[length - 1] == '\n')
		length--;
	if (length < 0 || (size_t)length == size)
		return (int)libc_result(length < 0 ? (int)length : -EOVERFLOW);
	text[length] = '\0';
	return (int)length;
}

/* As on Linux since 5.12, a fork needs no preparation. A program that asks for it has it. */

VERB int ibv_fork_init(void)
{
	int error;

	fail_nth_start();
	error = inject_call_error(TARGET_ibv_fork_init);
	if (!error)
		fork_safety_enable();
	return error;
}

VERB enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return fork_safety_is_enabled() ? IBV_FORK_ENABLED : IBV_FORK_UNNEEDED;
}

VERB int ibv_dontfork_range(void *start, size_t size)
{
	return 0;
}

VERB int ibv_dofork_range(void *start, size_t size)
{
	return 0;
}
