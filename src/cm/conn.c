#include <stdlib.h>

#include "base/bytes.h"
#include "cm/internal.h"

/* How long a refusal or a SIDR_REP is kept, in case it was lost: two of Linux's retry periods. */
#define LINGER_NS (10 * NS_PER_S)

void cm_init(struct cm *cm, const struct cm_ops *ops, uint32_t seed)
{
	*cm = (struct cm){ .ops = ops, .last_id = seed };
	list_init(&cm->conns);
}

void cm_destroy(struct cm *cm)
{
	list_for_each_safe(conn, &cm->conns, struct cm_conn, node)
		cm_conn_free(cm, conn);
	hashmap_clear(&cm->local_ids);
	hashmap_clear(&cm->remote_ids);
	hashmap_clear(&cm->remote_qpns);
}

void cm_forget_port(struct cm *cm, const struct cm_port *port)
{
	list_for_each_safe(conn, &cm->conns, struct cm_conn, node) {
		if (conn->port == port)
			cm_conn_free(cm, conn);
	}
}

static struct cm_conn *find_by_local_id(struct cm *cm, uint32_t id)
{
	const struct hashmap_key key = { .low = id };

	return hashmap_find(&cm->local_ids, key, struct cm_conn, by_local_id);
}

/* For a communication ID or a QP number of the adapter with @guid, as @port knows it. */
static struct hashmap_key remote_key(const struct cm_port *port, uint64_t guid, uint32_t number)
{
	return (struct hashmap_key){ guid, (uint64_t)port->index << 32 | number };
}

/* A SIDR_REQ names no adapter. Its transaction ID tells senders with the same request ID apart. */
static struct hashmap_key sidr_key(const struct cm_port *port, const struct cm_message *request)
{
	struct hashmap_key key = remote_key(port, request->tid, request->local_id);

	key.low |= UINT64_C(1) << 63;
	return key;
}

static struct cm_conn *find_by_remote_key(struct cm *cm, struct hashmap_key key)
{
	return hashmap_find(&cm->remote_ids, key, struct cm_conn, by_remote_id);
}

struct cm_conn *cm_find_by_remote_qpn(struct cm *cm, const struct cm_port *port, uint64_t guid,
				      uint32_t qpn)
{
	return hashmap_find(&cm->remote_qpns, remote_key(port, guid, qpn), struct cm_conn,
			    by_remote_qpn);
}

struct cm_conn *cm_find_addressee(struct cm *cm, const struct cm_port *port,
				  const struct cm_message *message)
{
	bool is_sidr_rep = message->type == CM_SIDR_REP;
	struct cm_conn *conn;

	if (message->type == CM_SIDR_REQ)
		return find_by_remote_key(cm, sidr_key(port, message));
	if (message->type == CM_REQ)
		return find_by_remote_key(cm,
					  remote_key(port, message->ca_guid, message->local_id));
	/* One who gives up before any answer does not know our ID, and gives its GUID instead. */
	if (message->type == CM_REJ && message->status == CM_REJ_TIMEOUT && !message->remote_id)
		return find_by_remote_key(
			cm, remote_key(port, load_be64(message->info), message->local_id));

	conn = find_by_local_id(cm, is_sidr_rep ? message->local_id : message->remote_id);
	if (!conn || conn->port != port)
		return NULL;
	return is_sidr_rep || !conn->remote_id || conn->remote_id == message->local_id ? conn :
											 NULL;
}

void cm_conn_learn_peer(struct cm *cm, struct cm_conn *conn, const struct cm_message *message)
{
	conn->remote_id = message->local_id;
	if (message->type == CM_SIDR_REQ) {
		hashmap_add(&cm->remote_ids, &conn->by_remote_id, sidr_key(conn->port, message));
		return;
	}
	conn->remote_guid = message->ca_guid;
	conn->remote_qpn = cm_sender_qpn(conn, message);
	hashmap_add(&cm->remote_ids, &conn->by_remote_id,
		    remote_key(conn->port, conn->remote_guid, conn->remote_id));
	hashmap_add(&cm->remote_qpns, &conn->by_remote_qpn,
		    remote_key(conn->port, conn->remote_guid, conn->remote_qpn));
}

struct cm_conn *cm_conn_create(struct cm *cm, const struct cm_port *port,
			       const struct cm_address *peer, void *owner)
{
	struct cm_conn *conn;

	if (cm->local_ids.count >= CM_MAX_CONNECTIONS)
		return NULL;
	conn = malloc(sizeof(*conn));
	if (!conn)
		return NULL;
	do
		cm->last_id++;
	while (!cm->last_id || find_by_local_id(cm, cm->last_id));
	*conn = (struct cm_conn){
		.owner = owner,
		.port = port,
		.peer = *peer,
		.local_id = cm->last_id,
	};
	list_append(&cm->conns, &conn->node);
	hashmap_add(&cm->local_ids, &conn->by_local_id, (struct hashmap_key){ .low = cm->last_id });
	return conn;
}

void cm_conn_migrate(struct cm_conn *conn, const struct cm_port *port,
		     const struct cm_address *peer)
{
	conn->port = port;
	conn->peer.gid = peer->gid;
	conn->peer.lid = peer->lid;
}

static void restore_node(struct hashmap *map, struct hashmap_node *node)
{
	if (hashmap_linked(node))
		hashmap_add(map, node, node->key);
}

struct cm_conn *cm_conn_restore(struct cm *cm, const struct cm_port *port,
				const struct cm_conn *saved, void *owner, uint64_t now_ns)
{
	struct cm_conn *conn = malloc(sizeof(*conn));

	if (!conn)
		return NULL;
	*conn = *saved;
	conn->owner = owner;
	conn->port = port;
	conn->queued_dreq_data = NULL;
	conn->timer = (struct deadline){ 0 };
	list_append(&cm->conns, &conn->node);
	restore_node(&cm->local_ids, &conn->by_local_id);
	restore_node(&cm->remote_ids, &conn->by_remote_id);
	restore_node(&cm->remote_qpns, &conn->by_remote_qpn);
	if (cm_state_awaits_answer(conn->state)) {
		deadline_set(&cm->timers, &conn->timer, now_ns + conn->retry_ns);
		cm->ops->transmit(cm, port, &conn->peer, &conn->request);
	} else if (saved->timer.link) {
		deadline_set(&cm->timers, &conn->timer, saved->timer.at_ns);
	}
	return conn;
}

void cm_conn_free(struct cm *cm, struct cm_conn *conn)
{
	deadline_cancel(&cm->timers, &conn->timer);
	hashmap_remove(&cm->local_ids, &conn->by_local_id);
	hashmap_remove(&cm->remote_ids, &conn->by_remote_id);
	hashmap_remove(&cm->remote_qpns, &conn->by_remote_qpn);
	list_remove(&conn->node);
	free(conn->queued_dreq_data);
	free(conn);
}

void cm_conn_enter(struct cm *cm, struct cm_conn *conn, enum cm_state state, uint64_t now_ns)
{
	enum cm_state previous = conn->state;

	if (state == previous)
		return;
	conn->state = state;
	/* The peer may use its QP again from here on, and that is no sign of a stale connection. */
	if (!cm_state_is_open(state))
		hashmap_remove(&cm->remote_qpns, &conn->by_remote_qpn);

	if (state == CM_TIMEWAIT)
		deadline_set(&cm->timers, &conn->timer, now_ns + cm_time_ns(conn->ack_timeout));
	else if (state == CM_CLOSED && previous != CM_TIMEWAIT && conn->remote_id)
		deadline_set(&cm->timers, &conn->timer, now_ns + LINGER_NS);
	else if (!cm_state_awaits_answer(state))
		deadline_cancel(&cm->timers, &conn->timer);
}

void cm_conn_free_if_done(struct cm *cm, struct cm_conn *conn)
{
	if (!conn->timer.link)
		cm_conn_free(cm, conn);
}

void cm_conn_report(struct cm *cm, struct cm_conn *conn, unsigned int input, const struct mad *mad)
{
	if (conn->owner)
		cm->ops->report(cm, conn, input, mad);
	else
		cm_conn_free_if_done(cm, conn);
}
