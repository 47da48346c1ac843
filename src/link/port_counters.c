#include "link/port_counters.h"

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static struct view_proxy *count_arrival(struct process_view *view, uint16_t host,
					struct tally tally)
{
	struct view_proxy *proxy = &view->proxies[host];

	add(&proxy->frames_received, tally.frames);
	add(&proxy->words_received, tally.words);
	return proxy;
}

void port_count_multicast(struct process_view *view, uint16_t host, struct tally tally)
{
	add(&count_arrival(view, host, tally)->multicasts_received, 1);
}

static struct tally tally_of(const struct transport *transport, enum operation operation,
			     uint32_t length)
{
	const struct packet packet = {
		.opcode = (uint8_t)transport->service | (uint8_t)operation,
		.length = length,
		.mtu_shift = transport->mtu_shift,
	};

	return frame_tally(&packet, transport->attr.ah_attr.is_global);
}

void port_count_direct(struct process_view *view, const struct flow *flow, uint16_t host,
		       const struct send_wqe *wqe)
{
	const struct transport *transport = flow->transport;
	bool is_write = wqe->opcode == IBV_WR_RDMA_WRITE;
	struct tally request = is_write ? tally_of(transport, OP_WRITE_ONLY, wqe->length) :
					  tally_of(transport, OP_READ_REQUEST, 0);
	struct tally answer = is_write ? tally_of(transport, OP_ACKNOWLEDGE, 0) :
					 tally_of(transport, OP_READ_RESPONSE_ONLY, wqe->length);
	struct view_proxy *proxy = count_arrival(view, host, request);

	add(&proxy->frames_sent, answer.frames);
	add(&proxy->words_sent, answer.words);
	port_count_sent(flow_counters(flow), request);
	port_count_received(flow_counters(flow), answer);
}
