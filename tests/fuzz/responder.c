/*
 * The input chooses a type of QP, and is then a series of steps: a byte that says what the program
 * does, a length, and a packet from the wire. The QP has requests of its own out, so the packets
 * reach its requester too. Nothing may touch memory outside a region, or change a read-only one.
 */
#include "base/clock.h"
#include "fuzz.h"
#include "lib/bare_qp.h"
#include "wire/bth.h"

#define DEPTH 8
#define MTU 256
#define REGION_SIZE 16384
#define ROOM_IN_LINK 48

static struct transport qp;
static struct congestion path;
static struct key_table keys = { .ids.limit = 2 };
static struct memory_key writable, read_only;
static struct recv_queue rq;
static unsigned int room;

static bool reserve(struct link *link, struct flow *flow, struct departure *out)
{
	static uint8_t bytes[BTH_MAX_HEADERS_SIZE + MTU + ICRC_SIZE];

	require(out->packet.length <= MTU);
	out->payload = bth_encode(bytes, &out->packet);
	return room;
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	room--;
}

static void complete_send(struct transport *transport, const struct ibv_wc *wc, uint32_t index)
{
	require(index == qp.sq.freed++ && index != qp.sq.posted);
}

static void complete_receive(struct transport *transport, struct recv_queue *queue,
			     const struct ibv_wc *wc, bool solicited)
{
	require(wc->wr_id == rq.freed++);
}

static void count(struct transport *transport, enum incident incident)
{
}

static bool invalidate_remotely(struct transport *transport, uint32_t pd, uint32_t key)
{
	return key % 2;
}

static void add_region(struct memory_key *region, uint32_t access)
{
	bare_qp_add_region(&keys, region, calloc(1, REGION_SIZE), REGION_SIZE, access);
}

static void open_qp(enum service service)
{
	static const struct transport_ops ops = {
		.complete_send = complete_send,
		.complete_receive = complete_receive,
		.raise_event = bare_qp_ignore_event,
		.changed = bare_qp_ignore_change,
		.count = count,
		.invalidate_remotely = invalidate_remotely,
	};
	static const struct link_ops link_ops = { .reserve = reserve, .commit = commit };
	static struct bare_link link;
	static const struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.path_mtu = IBV_MTU_256,
		.qp_access_flags = REMOTE_ACCESS,
		.max_rd_atomic = 2,
		.max_dest_rd_atomic = 2,
		.timeout = 14,
		.retry_cnt = 2,
		.rnr_retry = 2,
	};

	qp = (struct transport){ .ops = &ops, .keys.table = &keys, .service = service, .rq = &rq };
	bare_qp_add_link(&qp, &link, &link_ops, MTU);
	bare_qp_add_queues(&qp, DEPTH, 1);
	transport_modify(&qp, &attr, IBV_QP_RQ_PSN | IBV_QP_SQ_PSN);
	congestion_init(&path);
	pacer_set_path(&qp, service == SERVICE_RC ? &path : NULL);
}

static void post_send(unsigned int choice)
{
	static const struct send_wqe requests[] = {
		{ .opcode = IBV_WR_SEND, .length = 8 },
		{ .opcode = IBV_WR_RDMA_WRITE, .length = 20 * MTU + 1 },
		{ .opcode = IBV_WR_RDMA_READ, .length = 0 },
		{ .opcode = IBV_WR_RDMA_READ, .length = MTU + 8 },
		{ .opcode = IBV_WR_RDMA_READ, .length = 33 * MTU },
		{ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = ATOMIC_SIZE },
		{ .opcode = IBV_WR_ATOMIC_WRITE, .length = ATOMIC_SIZE },
	};
	struct send_wqe *wqe = send_queue_at(&qp.sq, qp.sq.posted);

	if (qp.service != SERVICE_RC || choice >= ARRAY_SIZE(requests) || !send_queue_room(&qp.sq))
		return;
	*wqe = requests[choice];
	wqe->flags = IBV_SEND_SIGNALED;
	wqe->sge_count = 1;
	wqe->sges[0] = (struct ibv_sge){ REGION_SIZE - wqe->length, wqe->length, writable.key };
	qp.sq.posted++;
}

static void post_receive(void)
{
	struct ibv_sge sge = { REGION_SIZE - 2 * MTU, 2 * MTU, writable.key };

	recv_queue_post(&rq,
			&(struct ibv_recv_wr){ .wr_id = rq.posted, .sg_list = &sge, .num_sge = 1 });
}

/* The packet has an allocation of its own, so that reading past it is caught. */
static void receive(struct input *input)
{
	size_t size = 4 * (size_t)take_byte(input);
	uint8_t *bytes = malloc(size + !size);
	struct arrival arrival = { 0 };

	take_bytes(input, bytes, size);
	arrival.payload = bth_decode(&arrival.packet, bytes, size);
	if (arrival.payload) {
		arrival.packet.mtu_shift = qp.mtu_shift + (arrival.packet.length > MTU);
		transport_receive(&qp, &arrival);
	}
	free(bytes);
}

static void transmit(void)
{
	room = ROOM_IN_LINK;
	congestion_next(&path);
	transport_transmit(&qp, ROOM_IN_LINK * MTU);
	require(path.in_flight == psn_distance(qp.requester.unacked_psn, qp.requester.next_psn));
	require(qp.requester.reads_out <= 2 || transport_state(&qp) == IBV_QPS_ERR);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum service services[] = { SERVICE_RC, SERVICE_RC, SERVICE_UC, SERVICE_UD };
	static const uint8_t zeroes[REGION_SIZE];
	struct input input = { data, size };
	uint64_t now_ns = NS_PER_S;

	if (!writable.address) {
		add_region(&writable, IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
		add_region(&read_only, IBV_ACCESS_REMOTE_READ);
	}
	open_qp(services[take_byte(&input) % ARRAY_SIZE(services)]);
	while (input.size) {
		uint8_t step = take_byte(&input);

		post_send(step & 7);
		if (step & 8)
			post_receive();
		if (step & 16)
			transmit();
		now_ns += (UINT64_C(1) << 4 * (step >> 5)) * 10;
		transport_tick(&qp, now_ns, false);
		receive(&input);
	}
	transport_fail(&qp);
	require(qp.sq.freed == qp.sq.posted && rq.freed == rq.posted && !path.in_flight);
	require(!memcmp(u64_to_ptr(read_only.address), zeroes, REGION_SIZE));
	bare_qp_free_queues(&qp);
	return 0;
}
