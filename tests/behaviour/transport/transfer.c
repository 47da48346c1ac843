/* Every opcode on every type of QP moves the right bytes, and reports the right completion. */
#include "harness.h"

/* Both buffers are checked this far on either side of a message. */
#define GUARD 64
#define IMMEDIATE 0xa1b2c3d4

struct transfer {
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
};

static bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static bool has_immediate(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void expect_arrival(struct endpoint *b, enum ibv_wr_opcode opcode, size_t length)
{
	struct ibv_wc wc;

	if (!is_send(opcode) && !has_immediate(opcode)) {
		/* On UC, only a later message tells that a WRITE has landed. */
		if (b->config.type == IBV_QPT_UC) {
			post_recv(b, .id = 1);
			complete_send(b->other, IBV_WR_SEND);
			expect_recv(b, 1, IBV_WC_SUCCESS);
		}
		return;
	}
	wc = expect_recv(b, length, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, payload_offset(b) + length);
	assert_int_equal(!!(wc.wc_flags & IBV_WC_WITH_IMM), has_immediate(opcode));
	if (has_immediate(opcode))
		assert_int_equal(wc.imm_data, IMMEDIATE);
}

static void expect_departure(struct endpoint *a, enum ibv_wr_opcode opcode, size_t length)
{
	struct ibv_wc wc = expect_send(a, length, IBV_WC_SUCCESS);

	if (opcode == IBV_WR_RDMA_READ) {
		assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
		assert_int_equal(wc.byte_len, length);
	} else {
		assert_int_equal(wc.opcode, is_send(opcode) ? IBV_WC_SEND : IBV_WC_RDMA_WRITE);
	}
}

/* Moves one message between offsets whose alignment varies with its length. */
static void transfer(struct endpoint *a, enum ibv_wr_opcode opcode, size_t length,
		     unsigned int flags)
{
	struct endpoint *b = a->other;
	size_t header = payload_offset(b);
	size_t here = GUARD + length % 7, there = GUARD + header + length % 13;
	uint8_t *source = opcode == IBV_WR_RDMA_READ ? b->buf + there : a->buf + here;
	uint8_t *target = opcode == IBV_WR_RDMA_READ ? a->buf + here : b->buf + there;

	pattern_fill(source, length + GUARD, length);
	memset(target - header - GUARD, 0, GUARD + header + length + GUARD);
	if (is_send(opcode))
		post_recv(b, .id = length, .offset = there - header,
			  .length = header + length + length % 2 * GUARD);
	else if (has_immediate(opcode))
		post_recv(b, .id = length);
	post_send(a, opcode, .id = length, .offset = here, .length = length, .flags = flags,
		  .remote_offset = there, .imm = IMMEDIATE);
	if (flags & IBV_SEND_INLINE)
		memset(source, 0, length);

	expect_departure(a, opcode, length);
	expect_arrival(b, opcode, length);
	assert_pattern(target, length, length);
	assert_zeros(target - header - GUARD, GUARD);
	assert_zeros(target + length, GUARD);
}

static size_t mtu_bytes(enum ibv_mtu mtu)
{
	return (size_t)128 << mtu;
}

static void every_size_arrives(void **state)
{
	const struct transfer *t = *state;
	struct endpoint *a = open_pair(.type = t->type, .size = 5 * MIB);
	size_t largest = t->type == IBV_QPT_UD ? mtu_bytes(a->port.active_mtu) : 4 * MIB + 1;

	for (size_t length = 0; length < 127; length++)
		transfer(a, t->opcode, length, 0);
	for (size_t power = 128; power <= largest; power *= 2) {
		for (size_t length = power - 1; length <= min_u64(power + 1, largest); length++)
			transfer(a, t->opcode, length, 0);
	}
}

static void every_mtu_works(void **state)
{
	const struct transfer *t = *state;
	struct endpoint *a = open_local(.type = t->type), *b = open_peer(.type = t->type);

	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= a->port.active_mtu; mtu++) {
		static const size_t packet_counts[] = { 1, 2, 3, 17, 200 };

		a->config.mtu = b->config.mtu = mtu;
		connect_pair(a, b);
		for (size_t i = 0; i < ARRAY_SIZE(packet_counts); i++) {
			size_t full = packet_counts[i] * mtu_bytes(mtu);

			for (size_t length = full - 1; length <= full + 1; length++)
				transfer(a, t->opcode, length, 0);
		}
		set_state(a, IBV_QPS_RESET);
		set_state(b, IBV_QPS_RESET);
	}
}

static void inline_data_is_copied_when_posted(void **state)
{
	const struct transfer *t = *state;
	struct endpoint *a = open_pair(.type = t->type, .max_inline = 220);

	assert_true(a->cap.max_inline_data >= 220);
	for (size_t length = 0; length <= a->cap.max_inline_data; length++)
		transfer(a, t->opcode, length, IBV_SEND_INLINE);
}

/* Cuts @length bytes into @count pieces, laid out backwards with gaps. Some may be tiny. */
static void cut(const struct endpoint *e, struct ibv_sge *pieces, int count, size_t length,
		uint64_t *random)
{
	size_t end = e->config.size;

	for (int i = 0; i < count; i++) {
		size_t others = count - 1 - i;
		size_t size =
			others ? 1 + random_next(random) % ((length - others + 1) / 2) : length;

		end -= size + 1;
		pieces[i] = piece_of(e, end, size);
		length -= size;
	}
}

static uint8_t *bytes_of(const struct endpoint *e, const struct ibv_sge *piece)
{
	return e->buf + (piece->addr - e->self.addr);
}

static void scatter(struct endpoint *e, const struct ibv_sge *pieces, int count,
		    const uint8_t *message)
{
	for (int i = 0; i < count; message += pieces[i++].length)
		memcpy(bytes_of(e, &pieces[i]), message, pieces[i].length);
}

/* Also asserts that the gaps are untouched, and leaves the pieces zero. */
static void gather(struct endpoint *e, const struct ibv_sge *pieces, int count, uint8_t *message)
{
	for (int i = 0; i < count; message += pieces[i++].length) {
		uint8_t *bytes = bytes_of(e, &pieces[i]);

		memcpy(message, bytes, pieces[i].length);
		memset(bytes, 0, pieces[i].length);
		assert_int_equal(bytes[pieces[i].length], 0);
	}
}

static void transfer_pieces(struct endpoint *a, enum ibv_wr_opcode opcode, int count, size_t length,
			    uint64_t *random)
{
	static uint8_t message[256 * KIB];
	struct endpoint *b = a->other;
	struct ibv_sge here[MAX_PIECES], there[MAX_PIECES];
	int count_there = is_send(opcode) ? (int)a->config.max_sge + 1 - count : 1;
	size_t header = payload_offset(b);

	cut(a, here, count, length, random);
	cut(b, there, count_there, header + length, random);
	pattern_fill(message, length, length);
	if (opcode == IBV_WR_RDMA_READ)
		scatter(b, there, count_there, message);
	else
		scatter(a, here, count, message);
	if (is_send(opcode) || has_immediate(opcode))
		post_recv(b, .id = length, .sg_list = there, .num_sge = count_there);
	post_send(a, opcode, .id = length, .sg_list = here, .num_sge = count, .imm = IMMEDIATE,
		  .remote_offset = there[0].addr - b->self.addr);
	expect_departure(a, opcode, length);
	expect_arrival(b, opcode, length);

	gather(a, here, count, message);
	assert_pattern(message, length, length);
	gather(b, there, count_there, message);
	assert_pattern(message + header, length, length);
}

static void pieces_are_gathered_and_scattered(void **state)
{
	const struct transfer *t = *state;
	struct endpoint *a = open_pair(.type = t->type, .max_sge = 24);
	size_t largest = t->type == IBV_QPT_UD ? mtu_bytes(a->port.active_mtu) : 200 * KIB;
	uint64_t random = harness_options.seed;

	for (int count = 1; count <= (int)a->config.max_sge; count++) {
		transfer_pieces(a, t->opcode, count, 24 + random_next(&random) % 100, &random);
		transfer_pieces(a, t->opcode, count, largest - random_next(&random) % 100, &random);
	}
}

#define ON(function, type, opcode)             \
	CASE_WITH(function, #type "/" #opcode, \
		  (&(struct transfer){ IBV_QPT_##type, IBV_WR_##opcode }))
#define ON_SENDS(function, type) ON(function, type, SEND), ON(function, type, SEND_WITH_IMM)
#define ON_WRITES(function, type) \
	ON(function, type, RDMA_WRITE), ON(function, type, RDMA_WRITE_WITH_IMM)
#define ON_CONNECTED(function)                                                   \
	ON_SENDS(function, RC), ON_WRITES(function, RC), ON_SENDS(function, UC), \
		ON_WRITES(function, UC)

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		ON_CONNECTED(every_size_arrives),
		ON(every_size_arrives, RC, RDMA_READ),
		ON_SENDS(every_size_arrives, UD),
		ON_CONNECTED(every_mtu_works),
		ON(every_mtu_works, RC, RDMA_READ),
		ON_CONNECTED(inline_data_is_copied_when_posted),
		ON_SENDS(inline_data_is_copied_when_posted, UD),
		ON_CONNECTED(pieces_are_gathered_and_scattered),
		ON(pieces_are_gathered_and_scattered, RC, RDMA_READ),
		ON_SENDS(pieces_are_gathered_and_scattered, UD),
	};

	return RUN_CASES(cases, argc, argv);
}
