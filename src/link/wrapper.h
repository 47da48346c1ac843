/*
 * A link that wraps another, and sees its packets in both directions. It can be put on and taken
 * off while traffic flows, by the holder of all lanes, outside any call of a link. A wrapped link
 * has one lane.
 */
#pragma once

#include "link/flow.h"

struct wrapper {
	struct link link; /* What it is to those above, */
	struct link_user user; /* and to the link below. */
	struct link *lower;
};

static inline struct wrapper *wrapper_of(struct link *link)
{
	return container_of(link, struct wrapper, link);
}

static inline struct wrapper *wrapper_of_user(struct link_user *user)
{
	return container_of(user, struct wrapper, user);
}

/* Takes the place of the link in *@slot. */
void wrapper_put_on(struct wrapper *wrapper, struct link **slot, const struct link_ops *ops,
		    const struct link_user_ops *user_ops);
void wrapper_take_off(struct link **slot);

/* Each of these passes a call on: down, */
bool wrapper_reserve(struct link *link, struct flow *flow, struct departure *out);
void wrapper_commit(struct link *link, struct flow *flow, const struct departure *out);
int wrapper_connect(struct link *link, struct flow *flow, const struct ibv_qp_attr *attr);
bool wrapper_answer_may_come(struct link *link, const struct flow *flow);
uint32_t wrapper_drain(struct link *link, struct flow *flow);
void wrapper_close(struct link *link, struct flow *flow);
bool wrapper_receive(struct link *link, struct link_lane *lane);
bool wrapper_flush(struct link *link, struct link_lane *lane);
void wrapper_tick(struct link *link, struct link_lane *lane, uint64_t now_ns);

/* or up. */
bool wrapper_deliver(struct link_user *user, struct arrival *arrival);
void wrapper_follow_up(struct link_user *user);
void wrapper_resume(struct link_user *user, struct flow *flow);
void wrapper_wake_by(struct link_user *user, struct link_lane *lane, uint64_t deadline_ns);
struct flow *wrapper_find_flow(struct link_user *user, uint32_t qpn);
