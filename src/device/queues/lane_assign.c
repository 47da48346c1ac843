#include "device/queues/lane_assign.h"

#include "base/log.h"
#include "device/progress/lane_balance.h"
#include "device/queues/cq.h"
#include "device/queues/qp.h"
#include "device/queues/srq.h"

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
		if (!(item)->xrc.domain)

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

		if (peer && !peer->xrc.domain && !group_of(qp)->poller)
			tie(group_of(peer), group_of(qp));
	}
}

/* Returns how many lanes are in use. Each thread keeps the one that it has, if it can. */
static uint32_t give_out_lanes(struct engine *engine)
{
	struct lane_balance *balance = &engine->balance;
	uint32_t count = 0;

	memset(balance->pollers, 0, sizeof(balance->pollers));
	for (int round = 0; round < 2; round++) {
		for_each_bound_qp(qp, engine) {
			uint32_t poller = group_of(qp)->poller;
			uint32_t lane = round ? lane_of_poller(balance, 0) : qp->lane->link.index;

			if (poller && lane_of_poller(balance, poller) == MAX_LANES &&
			    lane < MAX_LANES && !balance->pollers[lane]) {
				balance->pollers[lane] = poller;
				count++;
			}
		}
	}
	return count;
}

/* Threads with no lane of their own share all. A group that none polls stays put, if it can. */
static struct lane *choose_lane(struct engine *engine, const struct lane_binding *group)
{
	const struct lane_balance *balance = &engine->balance;
	uint32_t index = group->poller ? lane_of_poller(balance, group->poller) : MAX_LANES;

	if (index == MAX_LANES)
		index = group->poller ? hash_u64(group->poller) % MAX_LANES :
					group->lane->link.index;
	while (!balance->pollers[index])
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

bool lanes_assign(struct engine *engine)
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
