#include "link/stack.h"

#include "base/log.h"
#include "link/capture/recorder.h"
#include "link/direct/export.h"

static atomic_bool may_hold;

/* A direct copy, by either side, would make no packet for a wrapper to see. */
static void show_wrappers(const struct link_stack *stack)
{
	stack->rings.session->view->needs_packets =
		stack->is_captured || stack->faulty || stack->fault_slot != &stack->top;
}

static int add_udp(struct link_stack *stack, struct session *session, struct link_lane *lane)
{
	int error = udp_link_open(session, lane, &stack->udp);
	struct link *udp;

	if (error)
		return error;
	udp = udp_link_interface(stack->udp);
	if (stack->is_captured)
		capture_link_wrap_udp(&stack->udp_capture, &udp, stack->udp);
	select_link_put_on(&stack->select, &stack->top, udp, session);
	return 0;
}

int link_stack_start(struct link_stack *stack, struct session *session, struct link_user *user,
		     struct link_lane *lane)
{
	const struct settings *settings = &session->settings;

	ring_link_init(&stack->rings, session);
	stack->rings.link.user = user;
	stack->top = &stack->rings.link;
	stack->fault_slot = &stack->top;
	stack->is_captured = settings->pcap[0] && recorder_start(session);
	if (stack->is_captured)
		capture_link_wrap_rings(&stack->ring_capture, &stack->top, &stack->rings);
	show_wrappers(stack);
	direct_export_start(session);
	return settings->host.uses_udp ? add_udp(stack, session, lane) : 0;
}

void link_stack_stop(struct link_stack *stack)
{
	if (stack->faulty)
		fault_link_take_off(stack->fault_slot);
	if (stack->udp)
		udp_link_close(stack->udp);
	if (stack->is_captured)
		recorder_stop();
	ring_link_destroy(&stack->rings);
}

void link_stack_disown(struct link_stack *stack)
{
	guarded_fd_close(&stack->rings.bell_socket);
	if (stack->is_captured)
		recorder_disown();
	if (stack->udp)
		udp_link_disown(stack->udp);
}

void link_stack_wrap(struct link_stack *stack, struct wrapper *wrapper, const struct link_ops *ops,
		     const struct link_user_ops *user_ops)
{
	wrapper_put_on(wrapper, &stack->top, ops, user_ops);
	stack->fault_slot = &wrapper->lower;
	may_hold = true;
	show_wrappers(stack);
}

int link_stack_set_faults(struct link_stack *stack, const struct packet_faults *faults)
{
	struct session *session = stack->rings.session;

	if (!stack->faulty && packet_faults_exist(faults)) {
		stack->faulty = fault_link_put_on(stack->fault_slot, session);
		if (!stack->faulty)
			return log_fail(-ENOMEM, "no memory for packet faults");
		may_hold = true;
		show_wrappers(stack);
	}
	session->view->faults = *faults;
	if (stack->faulty)
		fault_link_set(stack->faulty, faults);
	link_stack_tidy(stack);
	return 0;
}

void link_stack_tidy(struct link_stack *stack)
{
	if (!stack->faulty || !fault_link_is_idle(stack->faulty))
		return;
	fault_link_take_off(stack->fault_slot);
	stack->faulty = NULL;
	show_wrappers(stack);
}

bool link_stacks_may_hold(void)
{
	return may_hold;
}
