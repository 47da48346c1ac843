#include "link/wrapper.h"

void wrapper_put_on(struct wrapper *wrapper, struct link **slot, const struct link_ops *ops,
		    const struct link_user_ops *user_ops)
{
	struct link *inner = *slot;

	*wrapper =
		(struct wrapper){ { ops, inner->user, inner->max_payload }, { user_ops }, inner };
	inner->user = &wrapper->user;
	*slot = &wrapper->link;
}

void wrapper_take_off(struct link **slot)
{
	const struct wrapper *wrapper = wrapper_of(*slot);

	wrapper->lower->user = wrapper->link.user;
	*slot = wrapper->lower;
}

static struct link *lower(struct link *link)
{
	return wrapper_of(link)->lower;
}

static struct link_user *upper(struct link_user *user)
{
	return wrapper_of_user(user)->link.user;
}

bool wrapper_reserve(struct link *link, struct flow *flow, struct departure *out)
{
	return lower(link)->ops->reserve(lower(link), flow, out);
}

void wrapper_commit(struct link *link, struct flow *flow, const struct departure *out)
{
	lower(link)->ops->commit(lower(link), flow, out);
}

int wrapper_connect(struct link *link, struct flow *flow, const struct ibv_qp_attr *attr)
{
	return lower(link)->ops->connect(lower(link), flow, attr);
}

bool wrapper_answer_may_come(struct link *link, const struct flow *flow)
{
	return lower(link)->ops->answer_may_come(lower(link), flow);
}

uint32_t wrapper_drain(struct link *link, struct flow *flow)
{
	return lower(link)->ops->drain(lower(link), flow);
}

void wrapper_close(struct link *link, struct flow *flow)
{
	lower(link)->ops->close(lower(link), flow);
}

bool wrapper_receive(struct link *link, struct link_lane *lane)
{
	return lower(link)->ops->receive(lower(link), lane);
}

bool wrapper_flush(struct link *link, struct link_lane *lane)
{
	return lower(link)->ops->flush(lower(link), lane);
}

void wrapper_tick(struct link *link, struct link_lane *lane, uint64_t now_ns)
{
	lower(link)->ops->tick(lower(link), lane, now_ns);
}

bool wrapper_deliver(struct link_user *user, struct arrival *arrival)
{
	return upper(user)->ops->deliver(upper(user), arrival);
}

void wrapper_follow_up(struct link_user *user)
{
	upper(user)->ops->follow_up(upper(user));
}

void wrapper_resume(struct link_user *user, struct flow *flow)
{
	upper(user)->ops->resume(upper(user), flow);
}

void wrapper_wake_by(struct link_user *user, struct link_lane *lane, uint64_t deadline_ns)
{
	upper(user)->ops->wake_by(upper(user), lane, deadline_ns);
}

struct flow *wrapper_find_flow(struct link_user *user, uint32_t qpn)
{
	return upper(user)->ops->find_flow(upper(user), qpn);
}
