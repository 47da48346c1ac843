#include "agent/agent.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "agent/admission.h"
#include "agent/client.h"
#include "agent/cm/service.h"
#include "agent/fabric/capture.h"
#include "agent/fabric/host.h"
#include "agent/fabric/process.h"
#include "agent/fabric/xrc_target.h"
#include "agent/fault.h"
#include "agent/mad/subnet_service.h"
#include "agent/mad/umad.h"
#include "agent/takeover.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/shm.h"
#include "base/stop_signals.h"

/* Long enough for a script's next command to find the agent still there. */
#define LINGER_NS NS_PER_S

/* A daemon may hold nothing but the umad descriptor that its parent opened. */
static bool is_idle(const struct agent *agent)
{
	return agent->is_serving && list_empty(&agent->clients) && list_empty(&agent->processes) &&
	       list_empty(&agent->umad_files);
}

static void sweep(struct timer *timer, uint64_t now_ns)
{
	struct agent *agent = container_of(timer, struct agent, sweep_timer);

	processes_sweep(agent);
	faults_sweep(agent);
	if (admission_is_held())
		agent->last_busy_ns = now_ns;
	if (!is_idle(agent) || agent->last_busy_ns == now_ns)
		timer_start(&agent->loop, timer, now_ns + SWEEP_NS);
	else if (agent->leaves_when_idle && now_ns < agent->last_busy_ns + LINGER_NS)
		timer_start(&agent->loop, timer, agent->last_busy_ns + LINGER_NS);
	else if (agent->leaves_when_idle && !faults_are_in_force(agent))
		loop_stop(&agent->loop);
}

static void stop_on_signal(struct watch *watch, uint32_t events)
{
	struct agent *agent = container_of(watch, struct agent, signals);

	/* Nobody has asked for this one, so a signal for it is none for the fabric. */
	if (agent->leaves_when_idle && (!agent->is_serving || !list_empty(&agent->processes)))
		takeover_leave(agent);
	loop_stop(&agent->loop);
}

static int watch_signals(struct agent *agent)
{
	int fd = stop_signals_open();

	if (fd < 0)
		return fd;
	agent->signals.fd = fd;
	agent->signals.ready = stop_on_signal;
	return loop_watch(&agent->loop, &agent->signals, EPOLLIN);
}

static const struct agent_hooks hooks = {
	.link_changed = subnet_service_follow_link,
	.link_layer_changed = subnet_service_change_link_layer,
	.admit_client = subnet_service_admit,
	.adapter_described = subnet_service_describe,
	.sweep_processes = processes_sweep,
	.process_ended = cm_service_release,
	.receive_mad = cm_service_receive,
	.repeat_dreqs = cm_service_repeat_dreqs,
};

static int start(struct agent *agent)
{
	int error = loop_init(&agent->loop);
	struct stat namespace;

	agent->hooks = &hooks;
	agent->instance = hash_u64(clock_read_ns(CLOCK_REALTIME) + (uint64_t)getpid());
	agent->signals.fd = agent->listener.fd = -1;
	agent->spare_fd = sys_open("/", O_PATH);
	list_init(&agent->clients);
	list_init(&agent->processes);
	list_init(&agent->captures);
	list_init(&agent->ipoib_interfaces);
	list_init(&agent->umad_files);
	timer_init(&agent->sweep_timer, sweep);
	agent->limits = own_limits();
	agent->pid_namespace = stat("/proc/self/ns/pid", &namespace) ? 0 : namespace.st_ino;

	if (!error)
		error = run_dir_open_marker(&agent->run_dir);
	if (!error)
		error = cm_service_start(agent);
	if (!error)
		error = subnet_service_start(agent);
	if (!error)
		error = watch_signals(agent);
	if (!error)
		error = clients_listen(agent);
	if (!error)
		error = takeover_start(agent);
	if (error && error != -EFBIG)
		log_error("cannot start the agent in %s: %s", agent->run_dir.path,
			  strerror(-error));
	return error;
}

static void finish(struct agent *agent)
{
	agent->is_leaving = true;
	takeover_forbid(agent);
	/* Whoever sees a connection close may count on the directory being gone. */
	run_dir_release(&agent->run_dir);
	sys_close(agent->listener.fd);
	clients_close(agent);
	cm_service_stop(agent);
	umad_files_close(agent);
	subnet_service_stop(agent);
	processes_forget(agent);
	xrc_targets_forget(agent);
	captures_close(agent);
	hosts_forget(agent);
	pages_free(agent->directory, sizeof(*agent->directory));
	pages_free(agent->doorbells, sizeof(*agent->doorbells));
	memory_close(&agent->memory);
	sys_close(agent->signals.fd);
	sys_close(agent->spare_fd);
	loop_destroy(&agent->loop);
}

static int serve(struct agent *agent, const struct agent_options *options)
{
	int error = start(agent);

	if (!error) {
		agent->leaves_when_idle = options->leaves_when_idle;
		agent_touch(agent);
		if (options->ready)
			options->ready();
		loop_run(&agent->loop);
	}
	finish(agent);
	return error;
}

static int claim_fabric(struct agent *agent, const struct settings *settings,
			const struct agent_options *options)
{
	int error = run_dir_claim(&agent->run_dir, settings);
	int fd = error == -EBUSY && options->leaves_when_idle ? takeover_replace(agent, settings) :
								-1;

	if (fd < 0)
		return error;
	run_dir_inherit(&agent->run_dir, fd);
	return 0;
}

int agent_run(const struct settings *settings, const struct agent_options *options)
{
	struct agent *agent = calloc(1, sizeof(*agent));
	int error;

	if (!agent) {
		log_error("no memory for the agent");
		return -ENOMEM;
	}
	raise_own_limits();
	error = claim_fabric(agent, settings, options);
	if (!error)
		error = serve(agent, options);
	free(agent);
	return error;
}
