/* The table of commands, and those that make, move and destroy an id. */
#include "preload/ucma/ucma.h"

#include <string.h>

#include "base/log.h"
#include "device/fault/fail_nth.h"
#include "device/observer.h"
#include "preload/ucma/id.h"
#include "wire/packet.h"

#define CMD_RESOLVE_IB_SERVICE 23
#define CMD_WRITE_EVENT 24

#define UDP_QKEY 0x01234567
#define IPOIB_QKEY 0x00000b1b

static uint8_t qp_type_of(const struct rdma_ucm_create_id *request)
{
	switch (request->ps) {
	case RDMA_PS_TCP:
		return IBV_QPT_RC;
	case RDMA_PS_UDP:
	case RDMA_PS_IPOIB:
		return IBV_QPT_UD;
	default:
		return request->qp_type;
	}
}

static int create_id(struct ucma_call *call)
{
	const struct rdma_ucm_create_id *request = &call->in.create_id;
	struct ucma_id *id;

	if (request->ps != RDMA_PS_TCP && request->ps != RDMA_PS_UDP &&
	    request->ps != RDMA_PS_IPOIB && request->ps != RDMA_PS_IB)
		return log_fail(-EINVAL, "rdma_create_id: there is no port space 0x%x",
				request->ps);
	id = ucma_id_allocate();
	if (!id)
		return log_fail(-ENOMEM, "rdma_create_id: out of memory, or over %d ids",
				CM_MAX_CONNECTIONS);
	id->core = cm_id_create(call->channel, id);
	if (!id->core) {
		ucma_id_free(id);
		return -ENOMEM;
	}
	id->uid = request->uid;
	id->port_space = request->ps;
	id->qp_type = qp_type_of(request);
	id->qkey = request->ps == RDMA_PS_IPOIB ? IPOIB_QKEY : UDP_QKEY;
	ucma_respond(call, &id->handle, sizeof(id->handle));
	return 0;
}

/* Also leaves a multicast group. */
static int destroy_id(struct ucma_call *call)
{
	ucma_respond(call, &call->id->core->events_reported, sizeof(uint32_t));
	if (call->id->core->events_reported && call->id->state != UCMA_MEMBERSHIP)
		OBSERVE(wait, &(struct wait_event){ .kind = WAIT_FOR_CM_ACKNOWLEDGEMENTS,
						    .cm_id = call->id->uid });
	ucma_id_free(call->id);
	return 0;
}

/* This command goes to the new channel, and names the old one. */
static int migrate_id(struct ucma_call *call)
{
	struct ucma_id *id = ucma_id_find(call->in.migrate.id);
	struct cm_channel *old = id && id->core ? id->core->channel : NULL;

	if (!old || (uint32_t)guarded_fd_get(&old->notifier.fd) != call->in.migrate.fd ||
	    id->state == UCMA_MEMBERSHIP)
		return log_fail(-ENOENT, "rdma_migrate_id: the id is not on its channel");
	if (old->client != call->channel->client)
		return log_fail(-EIO, "rdma_migrate_id: the agent of one channel has gone");
	cm_id_migrate(id->core, call->channel);
	list_for_each(membership, &id->memberships, struct ucma_id, sibling)
		cm_id_migrate(membership->core, call->channel);
	ucma_respond(call, &id->core->events_reported, sizeof(uint32_t));
	return 0;
}

static int resolve_ib_service(struct ucma_call *call)
{
	return log_fail(-EOPNOTSUPP, "rdma_resolve_addrinfo: rdma_cm reads no service records");
}

#define NONE (-1)

/* clang-format off */
/* Each takes the command's struct. An older librdmacm ends some commands and responses early. */
#define IN(name) .in_size = sizeof(struct name)
#define IN_BEFORE(name, member) .in_size = offsetof(struct name, member)
#define ON_ID(name) .id_offset = offsetof(struct name, id)
#define OUT(name, size) .out_offset = offsetof(struct name, response), .out_size = (size)
#define PLAIN(name) IN(name), ON_ID(name)

static const struct command {
	ucma_handler *handler;
	size_t in_size;
	int id_offset;
	size_t out_offset;
	size_t out_size; /* 0 if there is no response. */
} commands[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = { create_id, IN(rdma_ucm_create_id), .id_offset = NONE,
		OUT(rdma_ucm_create_id, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_DESTROY_ID] = { destroy_id, PLAIN(rdma_ucm_destroy_id),
		OUT(rdma_ucm_destroy_id, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_BIND_IP] = { ucma_bind_ip, PLAIN(rdma_ucm_bind_ip) },
	[RDMA_USER_CM_CMD_RESOLVE_IP] = { ucma_resolve_ip, PLAIN(rdma_ucm_resolve_ip) },
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = { ucma_resolve_route, PLAIN(rdma_ucm_resolve_route) },
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = { ucma_query_route, PLAIN(rdma_ucm_query),
		OUT(rdma_ucm_query, offsetof(struct rdma_ucm_query_route_resp, ibdev_index)) },
	[RDMA_USER_CM_CMD_CONNECT] = { ucma_connect, IN_BEFORE(rdma_ucm_connect, ece),
		ON_ID(rdma_ucm_connect) },
	[RDMA_USER_CM_CMD_LISTEN] = { ucma_listen, PLAIN(rdma_ucm_listen) },
	[RDMA_USER_CM_CMD_ACCEPT] = { ucma_accept, IN_BEFORE(rdma_ucm_accept, ece),
		ON_ID(rdma_ucm_accept) },
	[RDMA_USER_CM_CMD_REJECT] = { ucma_reject, PLAIN(rdma_ucm_reject) },
	[RDMA_USER_CM_CMD_DISCONNECT] = { ucma_disconnect, PLAIN(rdma_ucm_disconnect) },
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = { ucma_init_qp_attr, PLAIN(rdma_ucm_init_qp_attr),
		OUT(rdma_ucm_init_qp_attr, sizeof(struct ib_uverbs_qp_attr)) },
	[RDMA_USER_CM_CMD_GET_EVENT] = { ucma_get_event, IN(rdma_ucm_get_event), .id_offset = NONE,
		OUT(rdma_ucm_get_event, offsetof(struct rdma_ucm_event_resp, reserved)) },
	[RDMA_USER_CM_CMD_SET_OPTION] = { ucma_set_option, PLAIN(rdma_ucm_set_option) },
	[RDMA_USER_CM_CMD_NOTIFY] = { ucma_notify, PLAIN(rdma_ucm_notify) },
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = { ucma_join_ip, PLAIN(rdma_ucm_join_ip_mcast),
		OUT(rdma_ucm_join_ip_mcast, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = { destroy_id, PLAIN(rdma_ucm_destroy_id),
		OUT(rdma_ucm_destroy_id, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_MIGRATE_ID] = { migrate_id, IN(rdma_ucm_migrate_id), .id_offset = NONE,
		OUT(rdma_ucm_migrate_id, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_QUERY] = { ucma_query, PLAIN(rdma_ucm_query),
		OUT(rdma_ucm_query, sizeof(struct rdma_ucm_query_path_resp)) },
	[RDMA_USER_CM_CMD_BIND] = { ucma_bind, PLAIN(rdma_ucm_bind) },
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] = { ucma_resolve_addr, PLAIN(rdma_ucm_resolve_addr) },
	[RDMA_USER_CM_CMD_JOIN_MCAST] = { ucma_join, PLAIN(rdma_ucm_join_mcast),
		OUT(rdma_ucm_join_mcast, sizeof(uint32_t)) },
	[CMD_RESOLVE_IB_SERVICE] = { resolve_ib_service, .id_offset = NONE },
	[CMD_WRITE_EVENT] = { ucma_write_event, PLAIN(ucma_write_event) },
};
/* clang-format on */

/* A program need not take the event of a resolution before it goes on. */
static int catch_up(struct ucma_id *id)
{
	const struct cm_reply *reply = cm_id_peek_resolution(id->core);

	if (id->core->awaits_address || !reply)
		return UCMA_NOT_YET;
	ucma_finish_resolve(id, reply);
	return 0;
}

static int find_id(struct ucma_call *call, uint32_t code, int offset)
{
	uint32_t handle;

	memcpy(&handle, (const char *)&call->in + offset, sizeof(handle));
	call->id = ucma_id_find(handle);
	if (!call->id || !call->id->core || call->id->core->channel != call->channel ||
	    (call->id->state == UCMA_MEMBERSHIP) != (code == RDMA_USER_CM_CMD_LEAVE_MCAST))
		return log_fail(-ENOENT, "rdma_cm: this channel has no id %u", handle);
	if (call->id->core->is_removed && code != RDMA_USER_CM_CMD_DESTROY_ID)
		return log_fail(-ENXIO, "rdma_cm: the id has gone with its device");
	cm_client_refresh(call->channel->client);
	return call->id->state == UCMA_RESOLVING && code != RDMA_USER_CM_CMD_DESTROY_ID ?
		       catch_up(call->id) :
		       0;
}

static int find_response(struct ucma_call *call, const struct command *command)
{
	uint64_t address;

	if (call->out_size < command->out_size)
		return log_fail(-ENOSPC, "rdma_cm: %zu bytes for a response of %zu", call->out_size,
				command->out_size);
	memcpy(&address, (const char *)&call->in + command->out_offset, sizeof(address));
	call->out = u64_to_ptr(address);
	return address ? 0 : -EFAULT;
}

/* The call of the program's for which librdmacm sends this command, as --fault names it. */
static enum target target_of(const struct ucma_call *call, uint32_t code)
{
	static const enum target targets[ARRAY_SIZE(commands)] = {
		[RDMA_USER_CM_CMD_BIND_IP] = TARGET_rdma_bind_addr,
		[RDMA_USER_CM_CMD_RESOLVE_IP] = TARGET_rdma_resolve_addr,
		[RDMA_USER_CM_CMD_RESOLVE_ADDR] = TARGET_rdma_resolve_addr,
		[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = TARGET_rdma_resolve_route,
		[RDMA_USER_CM_CMD_CONNECT] = TARGET_rdma_connect,
		[RDMA_USER_CM_CMD_LISTEN] = TARGET_rdma_listen,
		[RDMA_USER_CM_CMD_REJECT] = TARGET_rdma_reject,
		[RDMA_USER_CM_CMD_DISCONNECT] = TARGET_rdma_disconnect,
		[RDMA_USER_CM_CMD_INIT_QP_ATTR] = TARGET_rdma_init_qp_attr,
		[RDMA_USER_CM_CMD_GET_EVENT] = TARGET_rdma_get_cm_event,
		[RDMA_USER_CM_CMD_SET_OPTION] = TARGET_rdma_set_option,
		[RDMA_USER_CM_CMD_NOTIFY] = TARGET_rdma_notify,
		[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = TARGET_rdma_join_multicast,
		[RDMA_USER_CM_CMD_JOIN_MCAST] = TARGET_rdma_join_multicast,
		[RDMA_USER_CM_CMD_LEAVE_MCAST] = TARGET_rdma_leave_multicast,
		[RDMA_USER_CM_CMD_MIGRATE_ID] = TARGET_rdma_migrate_id,
	};

	switch (code) {
	/* As it starts, librdmacm makes and binds an id in RDMA_PS_IB, to see whether it can. */
	case RDMA_USER_CM_CMD_CREATE_ID:
		return call->in.create_id.ps == RDMA_PS_IB ? TARGET_NONE : TARGET_rdma_create_id;
	case RDMA_USER_CM_CMD_BIND:
		return call->id && call->id->port_space == RDMA_PS_IB ? TARGET_NONE :
									TARGET_rdma_bind_addr;
	/* With no parameters, it is the active side's RTU. */
	case RDMA_USER_CM_CMD_ACCEPT:
		return call->in.accept.conn_param.valid ? TARGET_rdma_accept : TARGET_NONE;
	default:
		return targets[code];
	}
}

bool ucma_is_command(const void *buffer, size_t size)
{
	struct rdma_ucm_cmd_hdr header;

	if (size < sizeof(header))
		return false;
	memcpy(&header, buffer, sizeof(header));
	return header.cmd < ARRAY_SIZE(commands) && size == sizeof(header) + header.in &&
	       commands[header.cmd].handler && header.in >= commands[header.cmd].in_size &&
	       header.in <= sizeof(((struct ucma_call *)0)->in);
}

int ucma_execute(struct cm_channel *channel, const void *buffer, size_t size)
{
	struct ucma_call call;
	const struct command *command;
	struct rdma_ucm_cmd_hdr header;
	int error = 0;

	if (size < sizeof(header))
		return log_fail(-EINVAL, "rdma_cm: %zu bytes are no command", size);
	memcpy(&header, buffer, sizeof(header));
	if (header.cmd >= ARRAY_SIZE(commands))
		return log_fail(-EINVAL, "rdma_cm: there is no command %u", header.cmd);
	command = &commands[header.cmd];
	if (!command->handler)
		return log_fail(-ENOSYS, "rdma_cm: command %u does nothing on Linux", header.cmd);
	if (header.in > size - sizeof(header) || header.in < command->in_size)
		return log_fail(-EINVAL, "rdma_cm: command %u is cut short", header.cmd);

	memset(&call, 0, sizeof(call));
	call.channel = channel;
	memcpy(&call.in, (const char *)buffer + sizeof(header),
	       min_u64(header.in, sizeof(call.in)));
	call.out_size = header.out;
	if (command->out_size)
		error = find_response(&call, command);
	if (!error && command->id_offset != NONE)
		error = find_id(&call, header.cmd, command->id_offset);
	if (!error)
		error = fail_nth_call(target_of(&call, header.cmd));
	return error ? error : command->handler(&call);
}
