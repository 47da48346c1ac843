/* What a link holds is on the wire, for all that the program knows, and so must outlive its QP. */
#include "device/queues/qp.h"

/* How long to wait for a peer that takes none of the packets. */
#define LINGER_NS (500 * NS_PER_MS)
#define LINGER_STEP_NS (100 * NS_PER_US)

/* Returns how much is still to leave. */
static uint32_t hurry(struct qp *qp)
{
	qp_drain(qp);
	/* The timer that was to make room for the rest has gone with the packets. */
	if (transport_owes_answer(&qp->transport))
		progress_send(&qp->schedule);
	qp_show_progress(qp);
	return qp_drain(qp) + transport_owes_answer(&qp->transport);
}

static uint32_t hurry_all(struct engine *engine)
{
	uint32_t left = 0;

	if (engine->links.faulty)
		fault_link_set(engine->links.faulty, &(struct packet_faults){ 0 });
	for_each_qp(qp, engine)
		left += hurry(qp);
	list_for_each(qp, &engine->xrc_qps, struct qp, xrc.node)
		left += qp->role == QP_PROXY ? hurry(qp) : 0;
	return left;
}

/* For all QPs, if @only is NULL. */
static void linger(struct engine *engine, struct qp *only)
{
	uint32_t least = UINT32_MAX;
	uint64_t deadline_ns = NEVER;

	while (clock_now_ns() < deadline_ns && !engine_enter(engine)) {
		uint32_t left;

		progress_run(engine);
		left = only ? hurry(only) : hurry_all(engine);
		engine_leave(engine);
		if (!left)
			return;
		if (left < least) {
			least = left;
			deadline_ns = clock_now_ns() + LINGER_NS;
		}
		sys_sleep(LINGER_STEP_NS);
	}
}

void qp_linger(struct qp *qp)
{
	if (link_stacks_may_hold() && !qp->engine->is_inherited)
		linger(qp->engine, qp);
}

static void linger_for_all(struct engine *engine)
{
	linger(engine, NULL);
}

__attribute__((destructor)) static void linger_at_exit(void)
{
	if (link_stacks_may_hold())
		engine_visit(linger_for_all);
}
