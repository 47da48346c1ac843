/* A long message while it comes in. */
#include <stdlib.h>

#include "mgmt/mad/transaction.h"

/* Both as on Linux. A finished request stays known, so that a repeat is not served twice. */
#define TRANSFER_LIMIT_NS (40 * NS_PER_S)
#define LINGER_NS (10 * NS_PER_S)

struct reception {
	struct mad_client *client;
	struct list node;
	struct hashmap_node by_tid;
	struct subnet_timer timer;
	struct mad_header header;
	struct mad_address peer;
	struct mad first;
	struct rmpp_receiver rmpp;
};

static void free_message(struct reception *reception)
{
	reception->client->node->subnet->held_bytes -= reception->rmpp.size;
	free(reception->rmpp.message);
	reception->rmpp.message = NULL;
	reception->rmpp.size = 0;
}

static void destroy(struct reception *reception)
{
	struct subnet *subnet = reception->client->node->subnet;

	free_message(reception);
	subnet_timer_stop(subnet, &reception->timer);
	hashmap_remove(&subnet->receptions, &reception->by_tid);
	list_remove(&reception->node);
	reception->client->reception_count--;
	free(reception);
}

static void refuse(struct mad_client *client, const struct mad_address *peer,
		   const struct mad *segment, uint8_t status)
{
	uint8_t type = status == RMPP_NO_RESOURCES ? RMPP_STOP : RMPP_ABORT;

	client_reply_rmpp(client, peer, segment,
			  (struct rmpp_header){ .type = type, .status = status });
}

static void expire(struct subnet *subnet, struct subnet_timer *timer)
{
	struct reception *reception = container_of(timer, struct reception, timer);

	if (!reception->rmpp.is_complete)
		refuse(reception->client, &reception->peer, &reception->first, RMPP_TOO_SLOW);
	destroy(reception);
}

static struct reception *find(struct mad_client *client, const struct mad_header *header,
			      const struct mad_address *peer)
{
	hashmap_for_each(reception, &client->node->subnet->receptions,
			 transaction_key(client, header->tid), struct reception, by_tid) {
		if (reception->peer.lid == peer->lid &&
		    reception->header.mgmt_class == header->mgmt_class &&
		    reception->header.method == header->method)
			return reception;
	}
	return NULL;
}

/* One that only lingers gives way to a new one. */
static bool make_room(struct mad_client *client)
{
	if (client->reception_count < MAX_RECEPTIONS)
		return true;
	list_for_each(reception, &client->receptions, struct reception, node) {
		if (reception->rmpp.is_complete) {
			destroy(reception);
			return true;
		}
	}
	return false;
}

static struct reception *create(struct mad_client *client, const struct mad_header *header,
				const struct mad_address *peer, const struct mad *first)
{
	struct subnet *subnet = client->node->subnet;
	struct reception *reception = make_room(client) ? malloc(sizeof(*reception)) : NULL;

	if (!reception)
		return NULL;
	*reception = (struct reception){
		.client = client,
		.timer.fire = expire,
		.header = *header,
		.peer = *peer,
		.first = *first,
	};
	list_append(&client->receptions, &reception->node);
	hashmap_add(&subnet->receptions, &reception->by_tid, transaction_key(client, header->tid));
	subnet_timer_start(subnet, &reception->timer, TRANSFER_LIMIT_NS);
	client->reception_count++;
	return reception;
}

static void finish(struct reception *reception)
{
	const struct mad_message message = { .peer = reception->peer,
					     .bytes = reception->rmpp.message,
					     .size = reception->rmpp.size };

	client_complete(reception->client, &reception->header, &message);
	free_message(reception);
	if (mad_is_response(&reception->header))
		destroy(reception);
	else
		subnet_timer_start(reception->client->node->subnet, &reception->timer, LINGER_NS);
}

/* Returns 0, or the status to refuse with. */
static uint8_t take(struct reception *reception, const struct mad *segment)
{
	struct subnet *subnet = reception->client->node->subnet;
	struct rmpp_receiver *rmpp = &reception->rmpp;
	size_t size_before = rmpp->size;
	bool wants_ack = false;
	uint8_t status;

	if (subnet->held_bytes + MAD_SIZE > MAX_HELD_BYTES)
		return RMPP_NO_RESOURCES;
	status = rmpp_take_segment(rmpp, segment, rmpp_data_offset(reception->header.mgmt_class),
				   &wants_ack);
	subnet->held_bytes += rmpp->size - size_before;
	if (!status && wants_ack)
		client_reply_rmpp(reception->client, &reception->peer, segment,
				  (struct rmpp_header){ .type = RMPP_ACK,
							.segment = rmpp->last_received,
							.length_or_window = rmpp->last_allowed });
	return status;
}

void reception_receive(struct mad_client *client, const struct mad_header *header,
		       const struct mad_address *peer, const struct mad *segment)
{
	const struct rmpp_header rmpp = rmpp_header_decode(segment->bytes + MAD_HEADER_SIZE);
	struct reception *reception = find(client, header, peer);
	uint8_t status;

	if (!reception && !rmpp.is_first && rmpp.segment != 1)
		return;
	if (!reception)
		reception = create(client, header, peer, segment);
	status = reception ? take(reception, segment) : RMPP_NO_RESOURCES;
	if (status)
		refuse(client, peer, segment, status);
	if (status && reception)
		destroy(reception);
	else if (!status && reception->rmpp.is_complete && reception->rmpp.message)
		finish(reception);
}

void receptions_cancel(struct mad_client *client)
{
	list_for_each_safe(reception, &client->receptions, struct reception, node)
		destroy(reception);
}
