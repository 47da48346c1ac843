#include "device/progress/lane_balance.h"

#include "base/clock.h"
#include "base/log.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/srq.h"

/* Threads that merely share a core take turns far less often than this between reviews. */
#define BUSY_TURNS 16

/* A lane that is not polled in this time is served by the background thread, */
#define ROLL_CALL_NS (NS_PER_MS / 2)
/* until even a thread that waits for a core among very many would have had one. */
#define ABSENCE_NS (250 * NS_PER_MS)

/* Sorting takes time in proportion to the QPs, and may take this part of the whole. */
#define SORT_SHARE 64
#define MAX_PAUSE_NS (256 * NS_PER_MS)

/* The checker, like a wrapped link, needs the whole engine for each packet. */
static bool may_have_lanes(const struct engine *engine)
{
	return link_stack_has_lanes(&engine->links) && !observer;
}

/* The bindings that QPs tie together form a tree, whose root stands for them all. */
static struct lane_binding *root_of(struct lane_binding *binding)
{
	for (; binding->parent != binding; binding = binding->parent)
		binding->parent = binding->parent->parent;
	return binding;
}

static void tie(struct lane_binding *first, struct lane_binding *second)
{
	first = root_of(first);
	second = root_of(second);
	if (first->poller)
		second->parent = first;
	else
		first->parent = second;
}

struct bindings {
	struct lane_binding *of[3];
};

/* An XRC target has no CQ, and so stays in the first lane. */
#define for_each_bound_qp(item, engine) \
	for_each_qp(item, engine)       \
		if (!(item)->xrc_domain)

static struct bindings bindings_of(const struct qp *qp)
{
	const struct ibv_qp *ibv = &qp->ibv.qp_base;
	struct lane_binding *send = &to_cq(ibv->send_cq)->binding;

	return (struct bindings){ { send, ibv->recv_cq ? &to_cq(ibv->recv_cq)->binding : send,
				    ibv->srq ? &to_srq(ibv->srq)->binding : send } };
}

static struct lane_binding *group_of(const struct qp *qp)
{
	return root_of(bindings_of(qp).of[0]);
}

static void form_groups(struct engine *engine)
{
	for_each_bound_qp(qp, engine) {
		struct bindings bindings = bindings_of(qp);

		for (size_t i = 0; i < ARRAY_SIZE(bindings.of); i++)
			bindings.of[i]->parent = bindings.of[i];
	}
	for_each_bound_qp(qp, engine) {
		struct bindings bindings = bindings_of(qp);

		for (size_t i = 1; i < ARRAY_SIZE(bindings.of); i++)
			tie(bindings.of[0], bindings.of[i]);
	}
	/* A target that nobody polls is best served by the thread that sends to it. */
	for_each_bound_qp(qp, engine) {
		const struct qp *peer = qp_find(engine, qp->transport.attr.dest_qp_num);

		if (peer && !peer->xrc_domain && !group_of(qp)->poller)
			tie(group_of(peer), group_of(qp));
	}
}

/* Returns MAX_LANES if @poller has none. A @poller of 0 finds a free lane. */
static uint32_t lane_of(const struct split *split, uint32_t poller)
{
	uint32_t index = 0;

	while (index < MAX_LANES && split->pollers[index] != poller)
		index++;
	return index;
}

/* Returns how many lanes are in use. Each thread keeps the one that it has, if it can. */
static uint32_t give_out_lanes(struct engine *engine)
{
	struct split *split = &engine->split;
	uint32_t count = 0;

	memset(split->pollers, 0, sizeof(split->pollers));
	for (int round = 0; round < 2; round++) {
		for_each_bound_qp(qp, engine) {
			uint32_t poller = group_of(qp)->poller;
			uint32_t lane = round ? lane_of(split, 0) : qp->lane->link.index;

			if (poller && lane_of(split, poller) == MAX_LANES && lane < MAX_LANES &&
			    !split->pollers[lane]) {
				split->pollers[lane] = poller;
				count++;
			}
		}
	}
	return count;
}

/* Threads with no lane of their own share all. A group that none polls stays put, if it can. */
static struct lane *choose_lane(struct engine *engine, const struct lane_binding *group)
{
	const struct split *split = &engine->split;
	uint32_t index = group->poller ? lane_of(split, group->poller) : MAX_LANES;

	if (index == MAX_LANES)
		index = group->poller ? hash_u64(group->poller) % MAX_LANES :
					group->lane->link.index;
	while (!split->pollers[index])
		index = (index + 1) % MAX_LANES;
	return &engine->lanes[index];
}

static void move_groups(struct engine *engine)
{
	for_each_bound_qp(qp, engine) {
		struct bindings bindings = bindings_of(qp);
		struct lane *lane = choose_lane(engine, group_of(qp));

		group_of(qp)->lane = lane;
		for (size_t i = 0; i < ARRAY_SIZE(bindings.of); i++)
			bindings.of[i]->lane = lane;
		qp_move(qp, lane);
		rings_use_lane(&engine->links.rings, lane->link.index);
	}
}

static void forget_pollers(struct engine *engine)
{
	for_each_bound_qp(qp, engine) {
		struct bindings bindings = bindings_of(qp);

		for (size_t i = 0; i < ARRAY_SIZE(bindings.of); i++)
			bindings.of[i]->poller = 0;
	}
}

/* Returns whether there is more than one lane. */
static bool sort(struct engine *engine)
{
	uint32_t count;

	form_groups(engine);
	count = give_out_lanes(engine);
	if (count > 1) {
		move_groups(engine);
		log_reason("%u threads poll separate CQs, and now run in parallel", count);
	}
	forget_pollers(engine);
	return count > 1;
}

static void start_roll_calls(struct engine *engine, uint64_t now_ns)
{
	for (int index = 0; index < MAX_LANES; index++) {
		engine->split.seen_polls[index] = engine->lanes[index].polls;
		engine->split.polled_ns[index] = now_ns;
		engine->lanes[index].turns = 0;
	}
	engine->split.next_roll_call_ns = now_ns + ROLL_CALL_NS;
}

void lane_balance_review(struct engine *engine, uint64_t now_ns)
{
	struct split *split = &engine->split;
	bool is_contended = split->turns >= BUSY_TURNS;

	split->turns = 0;
	if (split->is_wanted || !is_contended || now_ns < split->next_try_ns ||
	    !may_have_lanes(engine))
		return;
	engine->links.rings.has_crossed_lanes = false;
	split->is_wanted = sort(engine);
	start_roll_calls(engine, now_ns);
	split->pause_ns = split->is_wanted ? 0 : min_u64(split->pause_ns * 2 + 1, MAX_PAUSE_NS);
	split->pause_ns = max_u64(split->pause_ns, (clock_now_ns() - now_ns) * SORT_SHARE);
	split->next_try_ns = now_ns + split->pause_ns;
}

/* Does what the lane's thread would. It does nothing for the holder of the whole engine. */
static void stand_in(struct engine *engine, struct lane *lane, uint64_t now_ns)
{
	struct lane *_Atomic home = lane;

	if (!lane_try_alone(engine, &home))
		return;
	progress_run(engine);
	progress_tick(engine, now_ns);
	engine_leave(engine);
}

bool lane_balance_is_attended(struct engine *engine, uint64_t now_ns)
{
	struct split *split = &engine->split;
	bool has_spare_lane = lane_of(split, 0) < MAX_LANES, has_poller = false;

	if (now_ns < split->next_roll_call_ns)
		return true;
	for (int index = 0; index < MAX_LANES; index++) {
		struct lane *lane = &engine->lanes[index];

		if (!split->pollers[index])
			continue;
		/* A thread that has lost its core in a lane would keep us out of it anyway. */
		if (lane->polls != split->seen_polls[index] || lock_is_held(&lane->lock)) {
			split->seen_polls[index] = lane->polls;
			split->polled_ns[index] = now_ns;
			has_poller = true;
		} else {
			stand_in(engine, lane, now_ns);
		}
		/* Threads have come or gone, and so it is time to sort again. */
		if (now_ns - split->polled_ns[index] > ABSENCE_NS ||
		    (has_spare_lane && lane->turns > BUSY_TURNS && now_ns >= split->next_try_ns))
			return false;
	}
	if (has_poller)
		split->next_roll_call_ns = now_ns + ROLL_CALL_NS;
	return has_poller;
}

bool lane_balance_has_vacant_lane(const struct engine *engine)
{
	return lane_of(&engine->split, 0) < engine->links.rings.lane_count;
}

void lane_balance_resume(struct engine *engine)
{
	struct rings *rings = &engine->links.rings;

	engine->split.is_wanted = may_have_lanes(engine) && !rings->has_crossed_lanes;
	/* Pairs with the acquire in engine_is_parallel(). */
	atomic_store_explicit(&engine->is_parallel, engine->split.is_wanted, memory_order_release);
}
