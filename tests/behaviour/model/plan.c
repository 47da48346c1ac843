#include "plan.h"

/* The most that a scatter list may take beyond its message: a GRH, spare room, and gaps. */
#define OVERHEAD (GRH_SIZE + 64 + 8 * MAX_SGE)
#define HOT_WORDS 8

/* What is left of the areas in which no two operations of a batch may overlap. */
struct drawing {
	struct plan *plan;
	uint64_t *random;
	size_t used[AREA_COUNT];
};

static enum ibv_wr_opcode draw_opcode(const struct plan *plan, uint64_t *random)
{
	/* UD has the first two, and UC the first five. */
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,	     IBV_WR_SEND_WITH_IMM,	  IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE,   IBV_WR_RDMA_WRITE_WITH_IMM,  IBV_WR_RDMA_READ,
		IBV_WR_RDMA_READ,    IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
		IBV_WR_ATOMIC_WRITE,
	};

	if (plan->type != IBV_QPT_RC)
		return opcodes[draw(random, plan->type == IBV_QPT_UD ? 2 : 5)];
	return opcodes[draw(random, ARRAY_SIZE(opcodes) - !plan->has_atomic_write)];
}

/* Each order of magnitude is as likely as any other, and the edges of packets come up often. */
static size_t draw_length(const struct plan *plan, uint64_t *random)
{
	size_t length = draw(random, plan->max_length + 1);

	length >>= draw(random, 64 - __builtin_clzll(plan->max_length));
	if (one_in(random, 6))
		length = align_up(length + 1, plan->mtu) - 1 + draw(random, 3);
	return min_u64(length, plan->max_length);
}

static size_t place(struct drawing *d, enum area area, size_t length)
{
	size_t size = d->plan->area_size, start;

	if (area == SOURCES || area == TARGETS)
		return area * size + draw(d->random, size - length + 1);
	start = d->used[area] + draw(d->random, 8);
	d->used[area] = start + length;
	return area * size + start;
}

/* The pieces lie in memory in the opposite order. */
static struct pieces draw_pieces(struct drawing *d, enum area area, size_t length, int most)
{
	struct pieces pieces = { .count = one_in(d->random, 2) ? 1 : 1 + draw(d->random, most) };

	pieces.count = min_u64(pieces.count, length);
	for (int i = pieces.count - 1; i >= 0; i--) {
		size_t size = i ? 1 + draw(d->random, length - i) : length;

		pieces.at[i] = (struct piece){ place(d, area, size), size };
		length -= size;
	}
	return pieces;
}

static void draw_message(struct drawing *d, struct operation *op)
{
	size_t header = d->plan->type == IBV_QPT_UD ? GRH_SIZE : 0;
	size_t spare = one_in(d->random, 2) ? draw(d->random, 64) : 0;

	op->length = draw_length(d->plan, d->random);
	op->local = draw_pieces(d, has_result(op->opcode) ? RESULTS : SOURCES, op->length, MAX_SGE);
	op->remote_offset = place(d, TARGETS, op->length);
	op->imm = random_next(d->random);
	if (!has_result(op->opcode) && op->length <= MAX_INLINE && one_in(d->random, 2))
		op->flags |= IBV_SEND_INLINE;
	if (!takes_receive(op->opcode))
		return;
	op->receive = draw_pieces(d, RECEIVES,
				  header + spare + (is_send(op->opcode) ? op->length : 0), MAX_SGE);
	if (one_in(d->random, 16))
		op->flags |= IBV_SEND_SOLICITED;
}

/* Half of them meet on a few words. */
static void draw_atomic(struct drawing *d, struct operation *op)
{
	size_t words = one_in(d->random, 2) ? HOT_WORDS : d->plan->area_size / 8;

	op->length = 8;
	op->local = draw_pieces(d, has_result(op->opcode) ? RESULTS : SOURCES, 8, 1);
	op->remote_offset = TARGETS * d->plan->area_size + 8 * draw(d->random, words);
	op->compare_add = random_next(d->random);
	op->swap = random_next(d->random);
	op->compare_matches = op->opcode == IBV_WR_ATOMIC_CMP_AND_SWP && one_in(d->random, 2);
}

static bool overlap(const struct operation *a, const struct operation *b)
{
	return a->remote_offset < b->remote_offset + b->length &&
	       b->remote_offset < a->remote_offset + a->length;
}

/* A READ may be executed late, or again. So it may see what follows it, and so may an atomic. */
static bool needs_fence(const struct batch *batch, const struct operation *op)
{
	for (const struct operation *earlier = op; earlier-- > batch->operations;) {
		bool reads = earlier->opcode == IBV_WR_RDMA_READ ||
			     (is_atomic(earlier->opcode) && !is_atomic(op->opcode));

		if (reads && changes_target(op->opcode) && overlap(earlier, op))
			return true;
		if (reads && op->opcode == IBV_WR_SEND_WITH_INV)
			return true;
		if (earlier->flags & IBV_SEND_FENCE)
			break;
	}
	return false;
}

static void append(struct drawing *d, struct batch *batch, enum ibv_wr_opcode opcode)
{
	struct operation *op = &batch->operations[batch->count++];

	*op = (struct operation){ .opcode = opcode };
	if (is_atomic(opcode) || opcode == IBV_WR_ATOMIC_WRITE)
		draw_atomic(d, op);
	else if (opcode != IBV_WR_BIND_MW && opcode != IBV_WR_LOCAL_INV)
		draw_message(d, op);
	if (one_in(d->random, 2))
		op->flags |= IBV_SEND_SIGNALED;
	if (d->plan->type == IBV_QPT_RC && (one_in(d->random, 10) || needs_fence(batch, op)))
		op->flags |= IBV_SEND_FENCE;
}

/* For two more operations, of any length. */
static bool has_room(const struct drawing *d)
{
	size_t used = max_u64(d->used[RESULTS], d->used[RECEIVES]);

	return used + 2 * (d->plan->max_length + OVERHEAD) <= d->plan->area_size;
}

/* Some batches are a stream, and some go one request at a time, which shortcuts are made for. */
static void draw_posting(struct drawing *d, struct batch *batch)
{
	uint64_t odds_of_waiting = 1 << draw(d->random, 6);

	for (int i = 1; i < batch->count; i++) {
		struct operation *op = &batch->operations[i];

		op->waits = one_in(d->random, odds_of_waiting);
		op->is_chained = !op->waits && one_in(d->random, 2);
		if (op->waits)
			op[-1].flags |= IBV_SEND_SIGNALED;
	}
	batch->operations[batch->count - 1].flags |= IBV_SEND_SIGNALED;
	batch->early_receives = d->plan->has_late_receives && one_in(d->random, 8) ?
					(int)draw(d->random, batch->count) :
					batch->count;
}

void plan_batch(struct plan *plan, unsigned int window_steps, struct batch *batch)
{
	struct drawing d = { .plan = plan, .random = &plan->random };
	int wanted = draw(d.random, plan->max_batch);
	enum ibv_wr_opcode last = IBV_WR_SEND;

	batch->count = 0;
	while (batch->count < wanted / 2 && has_room(&d))
		append(&d, batch, draw_opcode(plan, d.random));
	if (window_steps & (BINDS_OWN | INVALIDATES_OWN))
		append(&d, batch, window_steps & BINDS_OWN ? IBV_WR_BIND_MW : IBV_WR_LOCAL_INV);
	while (batch->count < wanted && has_room(&d))
		append(&d, batch, draw_opcode(plan, d.random));
	if (window_steps & INVALIDATES_REMOTE)
		last = IBV_WR_SEND_WITH_INV;
	append(&d, batch, last);
	for (int i = 0; window_steps & USES_REMOTE && i < batch->count; i++)
		batch->operations[i].through_window = one_in(d.random, 2);
	draw_posting(&d, batch);
}
