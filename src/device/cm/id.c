/* Ids: what they send to the agent, and how its notices find them. */
#include <stdlib.h>

#include "base/log.h"
#include "device/cm/client.h"
#include "device/engine/engine.h"

static void set_key(struct cm_id *id, uint64_t key)
{
	struct hashmap *ids = &id->channel->client->ids;

	hashmap_remove(ids, &id->by_key);
	hashmap_add(ids, &id->by_key, (struct hashmap_key){ .low = key });
}

static struct cm_id *find_id(struct cm_client *client, uint64_t key)
{
	return hashmap_find(&client->ids, (struct hashmap_key){ .low = key }, struct cm_id, by_key);
}

static struct cm_id *add_id(struct cm_channel *channel, uint64_t key, void *owner)
{
	struct cm_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->channel = channel;
	id->owner = owner;
	list_init(&id->events);
	list_init(&id->requests);
	list_init(&id->sibling);
	list_append(&channel->ids, &id->node);
	set_key(id, key);
	return id;
}

struct cm_id *cm_id_create(struct cm_channel *channel, void *owner)
{
	return add_id(channel, ++channel->client->last_key, owner);
}

static void free_id(struct cm_id *id)
{
	cm_id_drop_events(id);
	hashmap_remove(&id->channel->client->ids, &id->by_key);
	list_remove(&id->sibling);
	list_remove(&id->node);
	free(id->early);
	free(id);
}

int cm_id_command(struct cm_id *id, struct cm_command *command, struct cm_reply *reply)
{
	id->is_known = true;
	command->key = id->by_key.key.low;
	command->has_rail = id->has_rail;
	command->rail = id->rail;
	return cm_client_command(id->channel->client, command, reply);
}

static void close_endpoint(struct cm_id *id)
{
	struct cm_command command = { .type = CM_COMMAND_CLOSE };
	struct cm_reply reply;

	if (id->is_known && !id->channel->client->is_lost)
		cm_id_command(id, &command, id->holds_name ? &reply : NULL);
}

void cm_id_destroy(struct cm_id *id)
{
	close_endpoint(id);
	/* The agent rejects these itself. */
	list_for_each_safe(request, &id->requests, struct cm_id, sibling)
		free_id(request);
	free_id(id);
}

static void tell_view(struct cm_id *id, const struct cm_notice *notice)
{
	struct cm_message message = { 0 };

	cm_message_decode(&message, &notice->mad);
	cm_view_told(&id->view, notice->input, &message);
}

static bool add_request(struct cm_id *listener, const struct cm_notice *notice)
{
	struct cm_id *id = add_id(listener->channel, notice->key, NULL);

	if (!id)
		return false;
	if (!cm_id_post(id, notice)) {
		free_id(id);
		return false;
	}
	tell_view(id, notice);
	cm_id_set_rail(id, notice->rail % MAX_RAILS);
	id->is_known = true;
	/* librdmacm cannot take another event for the id until the program has accepted it. */
	id->is_muted = listener->channel->is_rdma_cm;
	id->listener = listener;
	list_append(&listener->requests, &id->sibling);
	return true;
}

/* The program cannot be told yet, and so must still be able to answer. */
static bool keep_until_answer(struct cm_id *id, const struct cm_notice *notice)
{
	if (!id->early && (id->early = malloc(sizeof(*id->early))))
		*id->early = *notice;
	return id->early;
}

void cm_id_unmute(struct cm_id *id)
{
	id->is_muted = false;
	if (id->early)
		cm_id_post(id, id->early);
	free(id->early);
	id->early = NULL;
}

/* A new agent may give the reply again. */
static bool post_resolution(struct cm_id *id, const struct cm_reply *reply)
{
	if (!id->awaits_address || reply->attempt != id->resolutions)
		return true;
	id->awaits_address = !cm_id_post(
		id, &(struct cm_notice){ .input = CM_INPUT_ADDRESS, .resolution = *reply });
	return !id->awaits_address;
}

static bool dispatch(struct cm_client *client, const struct cm_notice *notice)
{
	struct cm_id *id = find_id(client, notice->listener ? notice->listener : notice->key);

	if (id && notice->input == CM_NOTICE_REMOVAL) {
		id->is_removed = true;
		return id->is_muted ||
		       cm_id_post(id, &(struct cm_notice){ .input = CM_INPUT_DEVICE_LOST });
	}
	if (id && notice->input == CM_NOTICE_ADDRESS)
		return post_resolution(id, &notice->resolution);
	if (id && notice->input == CM_NOTICE_GROUP) {
		if (!notice->group.status)
			id->group = notice->group.path;
		return cm_id_raise(id, (struct cm_local_event){ .status = notice->group.status });
	}
	if (id && notice->input == CM_NOTICE_EVENT)
		return !id->channel->is_rdma_cm || id->is_muted ||
		       cm_id_raise(id, (struct cm_local_event){ .code = notice->event.code,
								.status = notice->event.status });
	if (!id || notice->input >= CM_INPUT_COUNT)
		return true;
	if (notice->listener)
		return add_request(id, notice);
	if (!id->is_muted)
		return cm_id_post(id, notice);
	if (id->view.state == CM_REQ_RCVD)
		return keep_until_answer(id, notice);
	tell_view(id, notice);
	return true;
}

static void time_out(struct cm_id *id)
{
	struct cm_notice notice = { .input = CM_TIMED_OUT };

	cm_message_encode(&(struct cm_message){ .type = id->view.last_request }, &notice.mad);
	cm_id_post(id, &notice);
}

static void orphan(struct cm_id *id)
{
	post_resolution(id, &(struct cm_reply){ .status = -EIO, .attempt = id->resolutions });
	if (id->is_listening)
		cm_id_post(id, &(struct cm_notice){ .input = CM_INPUT_DEVICE_LOST });
	else if (cm_state_awaits_answer(id->view.state) && list_empty(&id->events))
		time_out(id);
}

/* An id whose connection is over may start afresh, under a key that no old notice has. */
static void renew_if_closed(struct cm_id *id)
{
	if (id->view.state != CM_CLOSED)
		return;
	close_endpoint(id);
	cm_id_drop_events(id);
	set_key(id, ++id->channel->client->last_key);
	id->view = (struct cm_view){ 0 };
	id->is_known = false;
}

int cm_id_resolve(struct cm_id *id, const struct cm_resolve *request)
{
	struct cm_command command = { .type = CM_COMMAND_RESOLVE, .resolve = *request };
	int error;

	command.resolve.attempt = ++id->resolutions;
	error = cm_id_command(id, &command, NULL);
	id->awaits_address = !error;
	return error;
}

int cm_id_listen(struct cm_id *id, const struct cm_listen *request)
{
	struct cm_command command = { .type = CM_COMMAND_LISTEN, .listen = *request };
	struct cm_reply reply;
	int error;

	renew_if_closed(id);
	if (id->is_listening || id->view.state != CM_NEW)
		return log_fail(-EINVAL, "cannot listen on an id that is in use");
	error = cm_id_command(id, &command, &reply);
	if (error == -ENOSPC)
		return log_fail(error, "a fabric holds at most %d listeners", MAX_LISTENERS);
	if (error)
		return log_fail(error, "cannot listen: the port or the service ID is taken");
	id->is_listening = id->holds_name = true;
	return 0;
}

int cm_id_send(struct cm_id *id, const struct cm_message *message, const struct cm_send *first)
{
	struct cm_command command = { .type = CM_COMMAND_SEND };
	int error;

	if (id->is_listening)
		return log_fail(-EINVAL, "a listener cannot send a %s",
				cm_type_name(message->type));
	if (id->is_removed)
		return log_fail(-ENXIO, "the id has gone with its device");
	if (first && cm_client_pkey_index(id->channel->client, cm_id_rail(id), message->pkey) < 0)
		return -EINVAL;
	if (first) {
		renew_if_closed(id);
		command.send = *first;
	}
	error = cm_view_check(&id->view, message);
	if (error)
		return error;
	command.send.is_rdma_cm = id->channel->is_rdma_cm;
	cm_message_encode(message, &command.send.mad);
	error = cm_id_command(id, &command, NULL);
	/* Without an agent, a program can still take its connections down. */
	if (error && message->type != CM_DREQ && message->type != CM_DREP)
		return error;
	cm_view_sent(&id->view, message);
	if (error)
		orphan(id);
	return 0;
}

static int migrate(struct cm_id *id)
{
	const struct cm_path *path = &id->view.alternate;
	int rail = cm_client_find_rail(id->channel->client, &path->local_gid);
	struct cm_command command = { .type = CM_COMMAND_MIGRATED,
				      .send.peer = { .gid = path->remote_gid,
						     .lid = path->remote_lid } };

	id->view.primary = *path;
	if (rail >= 0)
		cm_id_set_rail(id, (uint8_t)rail);
	return cm_id_command(id, &command, NULL);
}

int cm_id_notify(struct cm_id *id, enum ibv_event_type event)
{
	struct cm_command command = { .type = CM_COMMAND_DATA_ARRIVED };
	enum cm_state state = id->view.state;
	bool is_established = state >= CM_ESTABLISHED && state <= CM_LAP_CROSSED;

	if (event == IBV_EVENT_COMM_EST && is_established)
		return log_fail(-EISCONN, "the connection is already established");
	if (event == IBV_EVENT_COMM_EST && cm_step(state, CM_DATA_ARRIVED).effect != CM_INVALID)
		return cm_id_command(id, &command, NULL);
	if (event == IBV_EVENT_PATH_MIG && is_established)
		return cm_path_is_present(&id->view.alternate) ? migrate(id) : 0;
	return log_fail(-EINVAL, "event %d means nothing in the connection's state, %s", event,
			cm_state_name(state));
}

void cm_id_place_address(const struct cm_id *id, const struct in6_addr *local_gid,
			 struct ib_uverbs_ah_attr *ah)
{
	const struct cm_client *client = id->channel->client;
	int found = cm_client_find_rail(client, local_gid);
	uint8_t rail = found < 0 ? cm_id_rail(id) : (uint8_t)found;
	const struct directory_host *port = session_port(&client->engine->session, rail);
	int index = directory_find_address(port, local_gid);

	ah->src_path_bits = lid_path_bits(ah->src_path_bits, port->lmc);
	ah->port_num = rail_port_num(rail);
	ah->grh.sgid_index = index < 0 ? 0 : (uint8_t)index;
}

int cm_id_qp_attr(const struct cm_id *id, uint32_t state, struct ib_uverbs_qp_attr *attr)
{
	int result = cm_view_qp_attr(&id->view, state, attr);

	if (attr->qp_attr_mask & IBV_QP_PORT)
		attr->port_num = rail_port_num(cm_id_rail(id));
	if (attr->qp_attr_mask & IBV_QP_AV)
		cm_id_place_address(id, &id->view.primary.local_gid, &attr->ah_attr);
	if (attr->qp_attr_mask & IBV_QP_ALT_PATH) {
		cm_id_place_address(id, &id->view.alternate.local_gid, &attr->alt_ah_attr);
		attr->alt_port_num = attr->alt_ah_attr.port_num;
	}

	if (result || !(attr->qp_attr_mask & IBV_QP_PKEY_INDEX))
		return result;
	result = cm_client_pkey_index(id->channel->client, cm_id_rail(id), id->view.pkey);
	if (result < 0)
		return result;
	attr->pkey_index = (uint16_t)result;
	return 0;
}

const struct cm_notice_ops cm_notice_ops = { .dispatch = dispatch, .orphan = orphan };
