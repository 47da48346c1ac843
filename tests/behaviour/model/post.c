/* The part of end.h that turns operations into work requests. */
#include "end.h"

struct work_request {
	struct ibv_send_wr wr;
	struct ibv_sge sges[MAX_SGE];
	uint8_t inline_data[MAX_INLINE];
};

static void describe(const struct endpoint *e, const struct pieces *pieces, struct ibv_sge *sges)
{
	for (int i = 0; i < pieces->count; i++)
		sges[i] = piece_of(e, pieces->at[i].offset, pieces->at[i].length);
}

/* To memory that has no key, and is overwritten as soon as the request has been posted. */
static void move_inline_data(struct work_request *w)
{
	uint8_t *next = w->inline_data;

	for (struct ibv_sge *sge = w->sges; sge < w->sges + w->wr.num_sge; sge++) {
		memcpy(next, u64_to_ptr(sge->addr), sge->length);
		*sge = (struct ibv_sge){ .addr = (uintptr_t)next, .length = sge->length };
		next += sge->length;
	}
}

static void build(const struct end *end, int index, struct work_request *w)
{
	const struct operation *op = &end->batches[end->side].operations[index];
	uint32_t own_rkey = end->windows[end->side].rkey, rkey = end->windows[!end->side].rkey;
	size_t area_size = end->plans[0].area_size;
	const struct endpoint *e = end->e;
	const struct request request = { .id = index,
					 .opcode = op->opcode,
					 .flags = op->flags,
					 .unsignaled = true,
					 .imm = op->imm,
					 .remote_offset = op->remote_offset,
					 .rkey = op->through_window ? rkey : 0,
					 .compare_add = op->compare_add,
					 .swap = op->swap };

	w->wr = build_send(e, &request, w->sges);
	w->wr.num_sge = op->local.count;
	describe(e, &op->local, w->sges);
	if (op->flags & IBV_SEND_INLINE)
		move_inline_data(w);
	if (op->opcode == IBV_WR_SEND_WITH_INV || op->opcode == IBV_WR_LOCAL_INV)
		w->wr.invalidate_rkey = op->opcode == IBV_WR_LOCAL_INV ? own_rkey : rkey;
	if (op->opcode != IBV_WR_BIND_MW)
		return;
	w->wr.bind_mw.mw = end->mw;
	w->wr.bind_mw.rkey = own_rkey;
	w->wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ e->mr, e->self.addr + TARGETS * area_size, area_size,
					   REMOTE_ACCESS };
}

bool end_post_sends(struct end *end)
{
	const struct batch *batch = &end->batches[end->side];
	struct work_request list[MAX_BATCH];
	int count = 0;

	if (end->posted == batch->count ||
	    (batch->operations[end->posted].waits && end->completed < end->posted))
		return false;
	do {
		build(end, end->posted++, &list[count]);
		if (count++)
			list[count - 2].wr.next = &list[count - 1].wr;
	} while (end->posted < batch->count && batch->operations[end->posted].is_chained);
	assert_int_equal(post_work(end->e, &list->wr), 0);
	explicit_bzero(list, count * sizeof(*list));
	return true;
}

bool end_post_receives(struct end *end, int limit)
{
	const struct batch *batch = &end->batches[!end->side];
	int first = end->receives_posted;

	for (; end->receives_posted < limit && end->receives_posted < batch->count;
	     end->receives_posted++) {
		const struct operation *op = &batch->operations[end->receives_posted];
		struct ibv_sge sges[MAX_SGE];

		if (!takes_receive(op->opcode))
			continue;
		describe(end->e, &op->receive, sges);
		post_recv(end->e, .id = RECEIVE_ID + end->receives_posted, .sg_list = sges,
			  .num_sge = op->receive.count);
	}
	return end->receives_posted > first;
}
