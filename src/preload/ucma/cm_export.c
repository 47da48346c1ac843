#include "preload/ucma/cm_export.h"

#include "base/log.h"
#include "device/objects/context.h"

/* Takes the lock, unless @channel belongs to a parent process. */
static int enter(const struct cm_channel *channel)
{
	if (cm_client_is_inherited(channel->client))
		return log_fail(-EACCES, "libibcm: a child process cannot use its parent's device");
	cm_lock();
	return 0;
}

static int leave(int result)
{
	cm_unlock();
	return result;
}

static int open_channel(struct ibv_context *device, struct cm_channel **channel,
			struct cm_host ports[MAX_DEVICE_PORTS])
{
	int error;

	cm_lock();
	error = cm_channel_open(false, channel);
	if (error)
		return leave(error);
	(*channel)->device = to_context(device)->device;
	memcpy(ports, &(*channel)->client->hosts[rail_of((*channel)->device, 1)],
	       MAX_DEVICE_PORTS * sizeof(*ports));
	return leave((*channel)->notifier.fd.fd);
}

static void close_channel(struct cm_channel *channel)
{
	struct guarded_fd fd = channel->notifier.fd;

	if (!enter(channel)) {
		cm_channel_close(channel);
		cm_unlock();
	}
	guarded_fd_close(&fd);
}

static int get_event(struct cm_channel *channel, void *(*adopt)(void), struct cm_delivery *delivery)
{
	int result = enter(channel);
	void *owner = NULL;

	if (result)
		return result;
	result = cm_channel_wait(channel);
	if (result < 0)
		return leave(result);
	if (result) {
		owner = adopt();
		if (!owner)
			return leave(-ENOMEM);
	}
	cm_channel_take(channel, owner, delivery);
	return leave(0);
}

static int create_id(struct cm_channel *channel, void *owner, struct cm_id **id)
{
	int error = enter(channel);

	if (error)
		return error;
	*id = cm_id_create(channel, owner);
	if (*id)
		cm_id_set_rail(*id, rail_of(channel->device, 1));
	return leave(*id ? 0 : -ENOMEM);
}

static int destroy_id(struct cm_id *id)
{
	int result = enter(id->channel);

	if (result)
		return result;
	result = (int)(id->events_reported & INT32_MAX);
	cm_id_destroy(id);
	return leave(result);
}

static int query(struct cm_id *id, struct cm_reply *reply)
{
	struct cm_command command = { .type = CM_COMMAND_QUERY };
	int error = enter(id->channel);

	return error ? error : leave(cm_id_command(id, &command, reply));
}

static int listen_on(struct cm_id *id, const struct cm_listen *request)
{
	int error = enter(id->channel);

	return error ? error : leave(cm_id_listen(id, request));
}

static int send_message(struct cm_id *id, const struct cm_message *message,
			const struct cm_send *first)
{
	struct cm_message adapted = *message;
	int rail;
	int error = enter(id->channel);

	if (error)
		return error;
	rail = message->type == CM_REQ ?
		       cm_client_find_rail(id->channel->client, &message->primary.local_gid) :
		       -ENOENT;
	if (rail >= 0)
		cm_id_set_rail(id, (uint8_t)rail);
	if (message->type == CM_REP && id->view.qp_type == IBV_QPT_XRC_RECV)
		cm_rep_make_xrc(&adapted);
	return leave(cm_id_send(id, &adapted, first));
}

static int notify(struct cm_id *id, enum ibv_event_type event)
{
	int error = enter(id->channel);

	return error ? error : leave(cm_id_notify(id, event));
}

static int qp_attr(struct cm_id *id, uint32_t state, struct ib_uverbs_qp_attr *attr)
{
	int error = enter(id->channel);

	return error ? error : leave(cm_id_qp_attr(id, state, attr));
}

static int ask_agent(struct cm_client *client, const struct in6_addr *target, bool is_gid,
		     struct cm_reply *reply)
{
	/* No id has key 0, so all such questions share one endpoint. */
	struct cm_command command = { .type = CM_COMMAND_RESOLVE, .resolve.target = *target };

	if (IN6_IS_ADDR_UNSPECIFIED(target))
		command.resolve.target = client->hosts[client->main_rail].gid;
	else if (is_gid)
		command.resolve.kind = CM_TARGET_GID;
	else if (address_is_local(target))
		command.resolve.kind = CM_TARGET_MACHINE;
	return cm_client_command(client, &command, reply);
}

static int resolve(const struct in6_addr *target, bool is_gid, struct cm_reply *reply)
{
	struct cm_client *client;
	int error;

	cm_lock();
	error = cm_client_get(&client);
	if (error)
		return leave(error);
	error = ask_agent(client, target, is_gid, reply);
	cm_client_put(client);
	return leave(error);
}

const struct cm_export CM_EXPORT = {
	.open_channel = open_channel,
	.close_channel = close_channel,
	.get_event = get_event,
	.create_id = create_id,
	.destroy_id = destroy_id,
	.query = query,
	.listen = listen_on,
	.send = send_message,
	.notify = notify,
	.qp_attr = qp_attr,
	.resolve = resolve,
};
