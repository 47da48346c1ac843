/* A message from the moment it is sent until it is answered, acknowledged or given up. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "mgmt/mad/transaction.h"

#define ACK_TIMEOUT_MS 2000

struct send {
	struct mad_client *client;
	struct list node;
	struct hashmap_node by_tid;
	struct subnet_timer timer;
	struct mad_header header;
	struct mad_message message;
	uint32_t retries_left;
	struct rmpp_sender rmpp; /* Its `count` is 0 for a single MAD. */
	uint8_t bytes[]; /* At least MAD_SIZE. */
};

static const struct mad_refusal
	too_short = { -EINVAL, "the MAD ends within its headers" },
	too_long = { -EINVAL, "a MAD has at most 256 bytes, and an RMPP message 16 MiB" },
	bad_pkey = { -EINVAL, "the port's P_Key table has no such index" },
	bad_route = { -EINVAL, "the directed route does not start at this port" },
	duplicate = { -EINVAL, "a transaction with this id is still under way" },
	no_room = { -ENOMEM, "too many transactions are under way" };

static struct subnet *subnet_of(const struct send *send)
{
	return send->client->node->subnet;
}

static void destroy(struct send *send)
{
	struct subnet *subnet = subnet_of(send);

	subnet_timer_stop(subnet, &send->timer);
	hashmap_remove(&subnet->sends, &send->by_tid);
	list_remove(&send->node);
	subnet->held_bytes -= send->message.size;
	send->client->send_count--;
	free(send);
}

static bool awaits_ack(const struct send *send)
{
	return send->rmpp.last_acked < send->rmpp.count;
}

static void start_timer(struct send *send)
{
	uint32_t timeout_ms = send->message.timeout_ms;

	if (awaits_ack(send) && (!timeout_ms || timeout_ms > ACK_TIMEOUT_MS))
		timeout_ms = ACK_TIMEOUT_MS;
	subnet_timer_start(subnet_of(send), &send->timer, timeout_ms * NS_PER_MS);
}

static int transmit(struct send *send)
{
	struct mad mad;

	start_timer(send);
	if (!send->rmpp.count) {
		memcpy(&mad, send->bytes, sizeof(mad));
		return client_transmit(send->client, &send->message.peer, &mad);
	}
	while (rmpp_next_segment(&send->rmpp, &mad))
		client_transmit(send->client, &send->message.peer, &mad);
	return 0;
}

static void time_out(struct subnet *subnet, struct subnet_timer *timer)
{
	struct send *send = container_of(timer, struct send, timer);
	struct mad_client *client = send->client;
	struct mad_message report = send->message;
	uint8_t header[MAD_HEADER_SIZE];

	if (send->retries_left) {
		send->retries_left--;
		send->rmpp.last_sent = send->rmpp.last_acked;
		transmit(send);
		return;
	}
	memcpy(header, send->bytes, sizeof(header));
	destroy(send);
	report.bytes = header;
	report.size = sizeof(header);
	report.has_timed_out = true;
	client->deliver(client, &report);
}

/* A request's peer may answer from another LID, but all who ask may use one transaction id. */
static struct send *find(struct mad_client *client, const struct mad_header *header,
			 bool is_response, const struct mad_address *peer)
{
	hashmap_for_each(send, &client->node->subnet->sends, transaction_key(client, header->tid),
			 struct send, by_tid) {
		if (send->header.mgmt_class == header->mgmt_class &&
		    mad_is_response(&send->header) == is_response &&
		    (!is_response || send->message.peer.lid == peer->lid))
			return send;
	}
	return NULL;
}

static bool is_segmented(const struct mad_client *client, uint8_t mgmt_class, const uint8_t *bytes)
{
	return client_wants_rmpp(client) && mad_is_rmpp(mgmt_class, bytes);
}

static struct mad_header header_of(const struct mad_client *client, const uint8_t *bytes)
{
	struct mad_header header;
	struct mad start = { 0 };

	memcpy(&start, bytes, MAD_HEADER_SIZE);
	mad_header_decode(&header, &start);
	if (!mad_is_response(&header))
		header.tid = (uint64_t)client->id << 32 | (uint32_t)header.tid;
	return header;
}

static const struct mad_refusal *check(struct mad_client *client, const struct mad_header *header,
				       const struct mad_message *message)
{
	bool is_long = is_segmented(client, header->mgmt_class, message->bytes);
	bool is_own_segment = !is_long && mad_is_rmpp(header->mgmt_class, message->bytes);

	if (is_long && message->size < rmpp_data_offset(header->mgmt_class))
		return &too_short;
	if (message->size > (is_long ? RMPP_MAX_SIZE : MAD_SIZE))
		return &too_long;
	if (message->peer.pkey_index >= client->node->info.partition_cap)
		return &bad_pkey;
	if (!is_own_segment && find(client, header, mad_is_response(header), &message->peer))
		return &duplicate;
	if (client->send_count == MAX_SENDS ||
	    client->node->subnet->held_bytes + message->size > MAX_HELD_BYTES)
		return &no_room;
	return NULL;
}

static struct send *create(struct mad_client *client, const struct mad_header *header,
			   const struct mad_message *message)
{
	struct subnet *subnet = client->node->subnet;
	struct send *send = calloc(1, sizeof(*send) + max_u64(message->size, MAD_SIZE));

	if (!send)
		return NULL;
	send->client = client;
	send->timer.fire = time_out;
	send->header = *header;
	send->message = *message;
	send->retries_left = message->retries;
	memcpy(send->bytes, message->bytes, message->size);
	store_be64(send->bytes + MAD_TID_OFFSET, header->tid);
	if (is_segmented(client, header->mgmt_class, send->bytes))
		rmpp_sender_init(&send->rmpp, send->bytes, message->size,
				 rmpp_data_offset(header->mgmt_class));
	list_append(&client->sends, &send->node);
	hashmap_add(&subnet->sends, &send->by_tid, transaction_key(client, header->tid));
	subnet->held_bytes += message->size;
	client->send_count++;
	return send;
}

const struct mad_refusal *client_send(struct mad_client *client, const struct mad_message *message)
{
	const struct mad_refusal *refusal;
	struct mad_header header;
	struct send *send;

	if (message->size < RMPP_PAYLOAD_OFFSET)
		return &too_short;
	header = header_of(client, message->bytes);
	refusal = check(client, &header, message);
	if (refusal)
		return refusal;
	send = create(client, &header, message);
	if (!send)
		return &no_room;
	refusal = transmit(send) ? &bad_route : NULL;
	if (refusal || (!message->timeout_ms && !awaits_ack(send)))
		destroy(send);
	return refusal;
}

/* After a long request, the roles change, and this opens the window for the response. */
static void invite_response(struct send *send, const struct mad *ack)
{
	client_reply_rmpp(send->client, &send->message.peer, ack,
			  (struct rmpp_header){ .type = RMPP_ACK, .length_or_window = 1 });
	start_timer(send);
}

/* Returns 0, or the status to abort with. */
static uint8_t take_ack(struct send *send, const struct mad *mad, const struct rmpp_header *ack)
{
	uint32_t acked_before = send->rmpp.last_acked;
	uint8_t status = rmpp_take_ack(&send->rmpp, ack);

	if (status)
		return status;
	if (send->rmpp.last_acked > acked_before)
		send->retries_left = send->message.retries;
	if (awaits_ack(send))
		transmit(send);
	else if (send->message.timeout_ms)
		invite_response(send, mad);
	else
		destroy(send);
	return 0;
}

/* As on Linux, the client does not hear that a transfer was stopped or aborted. */
void send_receive_control(struct mad_client *client, const struct mad_header *header,
			  const struct mad_address *peer, const struct mad *mad)
{
	const struct rmpp_header rmpp = rmpp_header_decode(mad->bytes + MAD_HEADER_SIZE);
	struct send *send = find(client, header, !mad_is_response(header), peer);
	uint8_t status = 0;

	if (send && !awaits_ack(send))
		send = NULL;
	if (rmpp.version != RMPP_VERSION) {
		status = RMPP_BAD_VERSION;
	} else if (rmpp.type == RMPP_ACK) {
		status = send ? take_ack(send, mad, &rmpp) : 0;
		if (!status)
			return;
	} else if (rmpp.type != RMPP_STOP && rmpp.type != RMPP_ABORT) {
		status = RMPP_BAD_TYPE;
	}
	if (send)
		destroy(send);
	if (status)
		client_reply_rmpp(client, peer, mad,
				  (struct rmpp_header){ .type = RMPP_ABORT, .status = status });
}

/* Ends the request that the response with @header answers. Returns false if there is none. */
static bool end_request(struct mad_client *client, const struct mad_header *header,
			const struct mad_address *peer)
{
	struct send *send = find(client, header, false, peer);

	if (send)
		destroy(send);
	return send;
}

bool client_complete(struct mad_client *client, const struct mad_header *header,
		     const struct mad_message *message)
{
	/* A client that does RMPP itself needs the segments that follow the first. */
	if (mad_is_response(header) && !end_request(client, header, &message->peer) &&
	    (client_wants_rmpp(client) || !mad_is_rmpp(header->mgmt_class, message->bytes)))
		return false;
	client->deliver(client, message);
	return true;
}

void client_cancel(struct mad_client *client, uint32_t tid)
{
	struct hashmap_key key = transaction_key(client, (uint64_t)client->id << 32 | tid);
	struct send *send = hashmap_find(&client->node->subnet->sends, key, struct send, by_tid);

	if (send)
		destroy(send);
}

void sends_cancel(struct mad_client *client)
{
	list_for_each_safe(send, &client->sends, struct send, node)
		destroy(send);
}
