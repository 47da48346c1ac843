#include "end.h"

#include "memory.h"

static size_t area_size(const struct shape *shape)
{
	return align_up(max_u64(3 * shape->max_length, 32 * KIB), 4 * KIB);
}

void end_fail(const struct end *end, const struct operation *op, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "connection %d (QP type %d), side %d, round %d: ", end->number,
		end->e->config.type, end->side, end->round);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	if (op)
		fprintf(stderr, "; opcode %d, flags %#x, %zu bytes in %d pieces, remote offset %zu",
			op->opcode, op->flags, op->length, op->local.count, op->remote_offset);
	fprintf(stderr, "; %d of %d posted, %d completed, %d of %d received\n", end->posted,
		end->batches[end->side].count, end->completed, end->received,
		end->batches[!end->side].count);
	fail();
}

static struct config draw_config(struct end *end)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct config config = *CONFIG(.max_sge = MAX_SGE, .max_inline = MAX_INLINE);
	uint64_t *random = &end->random;

	config.type = types[end->shape->is_mixed ? end->number % ARRAY_SIZE(types) : 0];
	config.size = AREA_COUNT * area_size(end->shape);
	config.mr_access |= IBV_ACCESS_MW_BIND;
	config.channel = end->shape->has_channels;
	config.mtu = IBV_MTU_4096 - draw(random, end->shape->max_length > 64 * KIB ? 2 : 5);
	config.psn = one_in(random, 2) ? 0xffffff - draw(random, 1000) : draw(random, 1 << 24);
	config.max_rd_atomic = config.max_dest_rd_atomic = 1 << draw(random, 5);
	config.min_rnr_timer = 1 + draw(random, 12);
	if (end->is_doomed)
		config.timeout = min_u32(config.timeout, 10);
	config.srq = one_in(random, 3) && !end->is_doomed; /* A failure does not flush an SRQ. */
	config.one_cq = one_in(random, 2);
	config.signal_all = one_in(random, 5);
	config.extended |= one_in(random, 3);
	return config;
}

static void start_model(struct end *end)
{
	const struct config *config = &end->e->config;
	const struct shape *shape = end->shape;
	size_t mtu =
		(size_t)128 << (config->type == IBV_QPT_UD ? end->e->port.active_mtu : config->mtu);

	for (int side = 0; side < 2; side++) {
		end->plans[side] = (struct plan){
			.random = random_next(&end->random),
			.type = config->type,
			.area_size = area_size(shape),
			.mtu = mtu,
			.max_length = config->type == IBV_QPT_UD ? mtu : shape->max_length,
			.max_batch = side && shape->has_passive_peer ? 1 : shape->max_batch,
			.has_atomic_write = config->extended,
			.has_late_receives = config->type == IBV_QPT_RC && !shape->has_passive_peer,
		};
		end->memory[side] = malloc(config->size);
		pattern_fill(end->memory[side], config->size, random_next(&end->random));
	}
	memcpy(end->e->buf, end->memory[end->side], config->size);
	if (end->is_doomed)
		end->memory_before = malloc(config->size);
}

/* Moves the window of @side on by a round, and adds what that takes to the steps of both sides. */
static void draw_window_steps(struct end *end, int side, unsigned int steps[2])
{
	struct window *window = &end->windows[side];

	if (!window->is_bound) {
		steps[side] |= BINDS_OWN;
		window->rkey = ibv_inc_rkey(window->rkey);
	} else if (one_in(&end->random, 4)) {
		steps[side] |= INVALIDATES_OWN;
	} else {
		steps[!side] |= USES_REMOTE;
		if (!one_in(&end->random, 3))
			return;
		steps[!side] |= INVALIDATES_REMOTE;
	}
	window->is_bound = !window->is_bound;
}

static void begin_round(struct end *end)
{
	unsigned int window_steps[2] = { 0 };

	if (end->is_doomed)
		memcpy(end->memory_before, end->memory[end->side], end->e->config.size);
	for (int side = 0; end->mw && side < 2; side++)
		draw_window_steps(end, side, window_steps);
	for (int side = 0; side < 2; side++) {
		struct batch *batch = &end->batches[side];

		plan_batch(&end->plans[side], window_steps[side], batch);
		for (int i = 0; i < batch->count; i++)
			model_execute(&batch->operations[i], end->memory[side], end->memory[!side],
				      payload_offset(end->e));
	}
	end->posted = end->completed = end->receives_posted = end->received = end->arrived = 0;
	if (end->e->channel)
		arm_cq(end->e->recv_cq, true);
	end_post_receives(end, end->batches[!end->side].early_receives);
	end->rendezvous->rounds_begun[end->side] = ++end->round;
}

void end_open(struct end *end, uint64_t seed, struct peer *other)
{
	struct window *own = &end->windows[end->side];
	struct config config;

	end->random = hash_u64(seed) + hash_u64(~(uint64_t)end->number);
	config = draw_config(end);
	end->e = endpoint_open(&config, false);
	if (end->shape->has_windows && config.type == IBV_QPT_RC) {
		end->mw = ibv_alloc_mw(end->e->pd, IBV_MW_TYPE_2);
		assert_non_null(end->mw);
		own->rkey = end->mw->rkey;
	}
	peer_send(other, &end->e->self, sizeof(end->e->self));
	peer_send(other, &own->rkey, sizeof(own->rkey));
	peer_receive(other, &end->e->remote, sizeof(end->e->remote));
	peer_receive(other, &end->windows[!end->side].rkey, sizeof(own->rkey));
	advance_qp(end->e, IBV_QPS_RTS);
	start_model(end);
	begin_round(end);
}

void end_close(struct end *end)
{
	if (end->mw)
		assert_int_equal(ibv_dealloc_mw(end->mw), 0);
	close_endpoint(end->e);
	free(end->memory[0]);
	free(end->memory[1]);
	free(end->memory_before);
}

static void compare_area(const struct end *end, enum area area, const uint8_t *before)
{
	size_t size = area_size(end->shape), start = area * size;
	size_t offset = first_stray_byte(end->e->buf + start, before + start,
					 end->memory[end->side] + start, size);

	if (offset < size)
		end_fail(end, NULL, "area %d is wrong at offset %zu", area, start + offset);
}

/* The CQ was armed for solicited events. */
static void compare_events(const struct end *end)
{
	const struct batch *batch = &end->batches[!end->side];
	bool is_solicited = false;

	for (int i = 0; i < batch->count; i++)
		is_solicited |= batch->operations[i].flags & IBV_SEND_SOLICITED;
	if (readable_within(end->e->channel->fd, is_solicited ? PATIENCE_MS : 0) != is_solicited)
		end_fail(end, NULL, "the CQ's event is %s", is_solicited ? "missing" : "spurious");
	if (is_solicited)
		take_cq_event(end->e->channel);
}

static void finish_round(struct end *end)
{
	for (enum area area = 0; area < AREA_COUNT; area++)
		compare_area(end, area, end->memory[end->side]);
	if (end->e->channel)
		compare_events(end);
	end->is_finished = !end->is_doomed && end->round == end->shape->rounds;
	if (!end->is_finished)
		begin_round(end);
}

/* The peer's batch has taken effect up to some operation, and that one perhaps in part. */
static void compare_targets_after_kill(struct end *end)
{
	size_t size = area_size(end->shape), start = TARGETS * size;
	uint8_t *before = end->memory_before, *after = end->memory[end->side];
	struct batch *batch = &end->batches[!end->side];

	memcpy(after + start, before + start, size);
	for (int i = 0; i < batch->count; i++) {
		model_execute(&batch->operations[i], end->memory[!end->side], after, 0);
		if (i + 1 >= end->arrived && first_stray_byte(end->e->buf + start, before + start,
							      after + start, size) == size)
			return;
		memcpy(before + start, after + start, size);
	}
	end_fail(end, NULL, "the targets are as no part of the dead peer's batch would leave them");
}

static void finish_after_kill(struct end *end)
{
	assert_state(end->e, IBV_QPS_ERR);
	compare_area(end, SOURCES, end->memory_before);
	compare_area(end, RESULTS, end->memory_before);
	compare_area(end, RECEIVES, end->memory_before);
	compare_targets_after_kill(end);
	end->is_finished = true;
}

/* A QP that only waits for messages learns nothing of a death, so it sends one more. */
static void add_probe(struct end *end)
{
	struct batch *batch = &end->batches[end->side];

	batch->operations[batch->count++] =
		(struct operation){ .opcode = IBV_WR_SEND, .flags = IBV_SEND_SIGNALED };
	end->has_probed = true;
}

bool end_step(struct end *end)
{
	const struct batch *own = &end->batches[end->side], *peers = &end->batches[!end->side];
	struct rendezvous *rendezvous = end->rendezvous;
	bool peer_is_killed = rendezvous->peer_is_killed, has_worked = false;

	if (end->side && end->shape->has_passive_peer &&
	    rendezvous->batches_completed[0] < end->round)
		return false;
	if (rendezvous->rounds_begun[!end->side] >= end->round || peer_is_killed)
		has_worked = end_post_sends(end);
	has_worked |= end_take_completions(end);
	if (!has_worked && end->posted)
		has_worked = end_post_receives(end, end->receives_posted + 4);
	if (end->completed < own->count)
		return has_worked;
	rendezvous->batches_completed[end->side] = end->round;
	if (end->received == peers->count)
		(end->has_failed ? finish_after_kill : finish_round)(end);
	else if (peer_is_killed && !end->has_failed && !end->has_probed)
		add_probe(end);
	else
		return has_worked;
	return true;
}
