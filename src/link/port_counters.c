#include "link/port_counters.h"

/* Lanes share these counters. A locked addition costs as much as a small copy. */
static void add(_Atomic uint64_t *counter, uint64_t amount, bool has_all_lanes)
{
	if (has_all_lanes)
		atomic_store_explicit(counter,
				      atomic_load_explicit(counter, memory_order_relaxed) + amount,
				      memory_order_relaxed);
	else
		atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static struct view_proxy *count_arrival(struct process_view *view, uint16_t host,
					struct tally tally, bool has_all_lanes)
{
	struct view_proxy *proxy = &view->proxies[host];

	add(&proxy->frames_received, tally.frames, has_all_lanes);
	add(&proxy->words_received, tally.words, has_all_lanes);
	return proxy;
}

void port_count_multicast(struct process_view *view, uint16_t host, struct tally tally)
{
	add(&count_arrival(view, host, tally, false)->multicasts_received, 1, false);
}

static inline struct tally tally_of(const struct transport *transport, enum operation operation,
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
	bool has_all_lanes = !flow->lane->is_alone;
	struct tally request, answer;
	struct view_proxy *proxy;

	if (wqe->opcode == IBV_WR_RDMA_WRITE) {
		request = tally_of(transport, OP_WRITE_ONLY, wqe->length);
		answer = tally_of(transport, OP_ACKNOWLEDGE, 0);
	} else if (wqe->opcode == IBV_WR_RDMA_READ) {
		request = tally_of(transport, OP_READ_REQUEST, 0);
		answer = tally_of(transport, OP_READ_RESPONSE_ONLY, wqe->length);
	} else {
		request = tally_of(transport, OP_FETCH_ADD, ATOMIC_OPERANDS_SIZE);
		answer = tally_of(transport, OP_ATOMIC_ACKNOWLEDGE, 0);
	}
	proxy = count_arrival(view, host, request, has_all_lanes);
	add(&proxy->frames_sent, answer.frames, has_all_lanes);
	add(&proxy->words_sent, answer.words, has_all_lanes);
	port_count_sent(flow->counters, request);
	port_count_received(flow->counters, answer);
}
