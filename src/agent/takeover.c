#include "agent/takeover.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent/admission.h"
#include "agent/cm/service.h"
#include "agent/fabric/capture.h"
#include "agent/fabric/host.h"
#include "agent/fabric/xrc_target.h"
#include "agent/fabric/xrcd.h"
#include "base/log.h"
#include "base/robust.h"
#include "control/client/client.h"

/* The old processes come within milliseconds, unless all of them are stopped. */
#define PATIENCE_NS (3 * NS_PER_S)
#define RECHECK_NS (20 * NS_PER_MS)
/* The DREQs of those that have died should find their hosts' UDP ports open again. */
#define FIRST_SWEEP_NS (50 * NS_PER_MS)

static int map_fabric(struct agent *agent)
{
	int fd = agent->memory.file.fd;

	agent->directory = shm_map_at(fd, DIRECTORY_OFFSET, sizeof(*agent->directory), true);
	agent->doorbells = shm_map_at(fd, DOORBELLS_OFFSET, sizeof(*agent->doorbells), true);
	return agent->directory && agent->doorbells ? 0 : -ENOMEM;
}

/* All processes share the open file, and so must agree on the mark of their struct guarded_fd. */
static void mark_for_guards(int fd)
{
	fcntl(fd, F_SETSIG, SIGIO);
}

static void announce(struct agent *agent)
{
	struct directory_agent *shown = &agent->directory->agent;

	timer_stop(&agent->takeover_timer);
	agent->is_serving = true;
	run_dir_hold_marker(&agent->run_dir);
	mark_for_guards(agent->run_dir.marker_fd);
	mark_for_guards(agent->memory.file.fd);
	agent_counts(agent)->admission = *admission_current();
	shown->seccomp_filters = agent->limits.seccomp_filters;
	shown->generation++;
	shown->life = 0;
	robust_futex_hold(&shown->life, FUTEX_WAITERS);
	futex_wake(&shown->life, INT_MAX);
}

static int create_fabric(struct agent *agent)
{
	int error = memory_create(&agent->memory);

	if (error == -EFBIG)
		log_error("a fabric's shared memory needs `ulimit -f` of at least %zu KiB; start "
			  "`verbena agent` without that limit, and programs may have any",
			  (RECORDS_OFFSET + records_room(0)) / 1024);
	if (!error)
		error = map_fabric(agent);
	if (error)
		return error;
	run_dir_empty(&agent->run_dir);
	agent->directory->agent.fabric = agent->instance;
	announce(agent);
	return 0;
}

static void check_for_survivors(struct timer *timer, uint64_t now_ns)
{
	struct agent *agent = container_of(timer, struct agent, takeover_timer);

	if (now_ns < agent->started_ns + PATIENCE_NS && run_dir_has_survivors(&agent->run_dir))
		timer_start(&agent->loop, timer, now_ns + RECHECK_NS);
	else if (create_fabric(agent))
		loop_stop(&agent->loop);
}

int takeover_start(struct agent *agent)
{
	admission_inherit(&agent->inherited_admission);
	agent->started_ns = clock_now_ns();
	timer_init(&agent->takeover_timer, check_for_survivors);
	if (!run_dir_has_survivors(&agent->run_dir))
		return create_fabric(agent);
	timer_start(&agent->loop, &agent->takeover_timer, agent->started_ns + RECHECK_NS);
	return 0;
}

static int restore(struct agent *agent)
{
	int error = map_fabric(agent);

	if (!error)
		error = hosts_restore(agent);
	if (!error)
		error = processes_restore(agent);
	if (!error)
		error = xrcds_restore(agent);
	if (!error)
		error = xrc_targets_restore(agent);
	if (!error)
		error = cm_service_restore(agent);
	return error;
}

int serve_restore(struct call *call)
{
	struct agent *agent = call->agent;

	if (agent->is_serving)
		return 0;
	if (memory_adopt(&agent->memory, call->request.fds[0]))
		return refuse(call, -ESRCH, "that is no fabric's file");
	call->request.fds[0] = -1;
	if (agent_counts(agent)->is_incomplete) {
		memory_close(&agent->memory);
		agent->started_ns = 0;
		return refuse(call, -ESRCH, "the last agent's limits let it leave no full record");
	}
	/* What is half restored cannot be undone, and the next agent must not try again. */
	if (restore(agent)) {
		agent_counts(agent)->is_incomplete = true;
		takeover_leave(agent);
	}
	agent->started_ns = clock_now_ns();
	admission_inherit(&agent_counts(agent)->admission);
	announce(agent);
	timer_start(&agent->loop, &agent->sweep_timer, agent->started_ns + FIRST_SWEEP_NS);
	return 0;
}

/* Open umad devices, captures and IPoIB interfaces would end with this agent. */
static bool may_hand_over(const struct agent *agent)
{
	return agent->leaves_when_idle && agent->is_serving &&
	       !agent_counts(agent)->is_incomplete && list_empty(&agent->umad_files) &&
	       list_empty(&agent->captures) && list_empty(&agent->ipoib_interfaces);
}

int serve_limits(struct call *call)
{
	struct agent_limits limits = call->agent->limits;

	if (!may_hand_over(call->agent))
		limits.rank = UINT32_MAX;
	message_set_body(&call->reply, &limits, sizeof(limits));
	return 0;
}

int serve_handover(struct call *call)
{
	struct agent_limits successor;

	memcpy(&successor, call->request.body, sizeof(successor));
	if (!may_hand_over(call->agent) || successor.rank <= call->agent->limits.rank)
		return refuse(call, -EBUSY, "this agent stays");
	message_set_body(&call->reply, admission_current(), sizeof(struct admission));
	message_add_fd(&call->reply, call->agent->run_dir.fd);
	call->agent->is_replaced = true;
	return 0;
}

int takeover_replace(struct agent *agent, const struct settings *settings)
{
	const struct agent_limits limits = own_limits();
	struct message message;
	struct client client;
	int error = client_connect(&client, settings);

	message_init(&message, REQUEST_HANDOVER, &limits, sizeof(limits));
	if (!error)
		error = client_call(&client, &message, sizeof(struct admission), 1);
	if (!error) {
		memcpy(&agent->inherited_admission, message.body, sizeof(struct admission));
		sys_wait_fd(client.socket.fd, POLLIN, clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S);
	}
	client_close(&client);
	return error ? -EBUSY : message.fds[0];
}

void takeover_forbid(struct agent *agent)
{
	if (!agent->is_serving)
		return;
	agent->directory->agent.is_down = true;
	agent->directory->agent.life = FUTEX_OWNER_DIED;
	futex_wake(&agent->directory->agent.life, INT_MAX);
}

void takeover_leave(struct agent *agent)
{
	captures_close(agent);
	_exit(EXIT_SUCCESS);
}
