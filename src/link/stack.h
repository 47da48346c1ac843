/*
 * A process's links, from the top down. Each part is there only if something asks for it.
 *
 *	its owner's wrapper
 *	fault
 *	select
 *	capture   capture
 *	rings     UDP
 */
#pragma once

#include "link/capture/capture_link.h"
#include "link/fault/fault_link.h"
#include "link/ring/ring_link.h"
#include "link/select.h"

struct link_stack {
	struct link *top;
	struct link **fault_slot; /* Where packet faults go on. */
	struct fault_link *faulty;
	struct udp_link *udp;
	bool is_captured;

	struct select_link select;
	struct capture_link ring_capture;
	struct capture_link udp_capture;
	struct rings rings;
};

/*
 * Builds what the session's settings ask for, in a zeroed @stack; @lane is the first. Stop it also
 * after a failure.
 */
int link_stack_start(struct link_stack *stack, struct session *session, struct link_user *user,
		     struct link_lane *lane);
void link_stack_stop(struct link_stack *stack);
/* For a forked child. */
void link_stack_disown(struct link_stack *stack);

/* The rest take all lanes, and are called outside any call of a link. */

/* Puts the owner's one wrapper on top, for good. */
void link_stack_wrap(struct link_stack *stack, struct wrapper *wrapper, const struct link_ops *ops,
		     const struct link_user_ops *user_ops);

/* Puts packet faults on, changes them, or with none ends them. Returns 0 or -ENOMEM. */
int link_stack_set_faults(struct link_stack *stack, const struct packet_faults *faults);

/* Takes off a fault link that has nothing more to do. */
void link_stack_tidy(struct link_stack *stack);

/* Whether a stack of this process has ever held packets back. It needs no lock. */
bool link_stacks_may_hold(void);

/* Only the bare rings can serve several lanes at once. */
static inline bool link_stack_has_lanes(const struct link_stack *stack)
{
	return stack->top == &stack->rings.link && !stack->rings.lacks_sides;
}

/* Whether flush() surely has nothing to do in the first lane. Every verb ends with this. */
static inline bool link_stack_is_flushed(const struct link_stack *stack)
{
	return stack->top == &stack->rings.link && list_empty(&stack->rings.lanes[0].unannounced);
}

/* As flush() of the top link. */
static inline bool link_stack_flush(struct link_stack *stack, struct link_lane *lane)
{
	if (unlikely(stack->top != &stack->rings.link))
		return stack->top->ops->flush(stack->top, lane);
	rings_announce(&stack->rings.lanes[lane->index]);
	return false;
}
