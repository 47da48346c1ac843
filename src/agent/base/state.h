/* What one agent knows. Each folder above this one keeps its own part of it. */
#pragma once

#include "agent/base/loop.h"
#include "agent/base/memory.h"
#include "agent/base/run_dir.h"
#include "base/clock.h"
#include "control/client/agent_limits.h"
#include "control/protocol/protocol.h"

/*
 * A closed socket shows most deaths at once. A sweep finds the rest: a process that closed the
 * socket itself, or whose child still holds it.
 */
#define SWEEP_NS (500 * NS_PER_MS)

struct agent;
struct call;
struct host;
struct mad;
struct process;

/* The only way for a file of agent/fabric to call what lies above it. */
struct agent_hooks {
	/*
	 * An InfiniBand link has gone down, and left the port DOWN; or it has come up, as a new
	 * host's does, and left it in INIT for a subnet manager to activate. Either way the port
	 * keeps its LID and P_Keys.
	 */
	void (*link_changed)(struct agent *agent, struct host *host);
	/* @host has a new port, of the other link layer. */
	void (*link_layer_changed)(struct agent *agent, struct host *host);
	/* A client names @host. May refuse @call. */
	int (*admit_client)(struct call *call, const struct host *host);
	/* A process of @host uses @profile, which no other there has. */
	void (*adapter_described)(struct agent *agent, const struct host *host,
				  const struct profile *profile);

	/* Frees the processes that have died since the loop last looked. */
	void (*sweep_processes)(struct agent *agent);
	/* @process has ended, and is about to be freed. */
	void (*process_ended)(struct process *process);
	/* A MAD has come to @host by UDP. Returns false if it is dropped. */
	bool (*receive_mad)(struct agent *agent, const struct host *host,
			    const struct in6_addr *source, const struct mad *mad);
	/* The UDP port of @host is about to close. Returns false if no DREQ awaits an answer. */
	bool (*repeat_dreqs)(struct agent *agent, const struct host *host);
};

struct agent {
	const struct agent_hooks *hooks;
	struct loop loop;
	struct run_dir run_dir;
	uint64_t instance;
	uint64_t pid_namespace;
	struct agent_limits limits;

	bool is_serving; /* Until then it has no fabric, and waits for the last agent's. */
	bool is_replaced; /* It exits after this request, and another takes over. */
	bool is_leaving; /* It frees its objects, but leaves the fabric's memory as it is. */
	uint64_t started_ns;
	struct timer takeover_timer;
	struct admission inherited_admission; /* From an agent that has handed over. */

	struct watch listener;
	struct watch signals;
	struct timer sweep_timer;
	struct list clients;
	int spare_fd; /* Given up to accept, and so turn away, a client when descriptors run out. */
	bool leaves_when_idle;
	uint64_t last_busy_ns;

	struct fabric_memory memory;
	struct directory *directory;
	struct doorbells *doorbells;

	struct host *hosts[MAX_HOSTS];
	uint32_t host_count;

	struct list processes;
	struct process *slots[MAX_PROCESSES];

	struct xrc_targets *xrc; /* NULL unless a process uses XRC. */
	struct cm_service *cm;
	struct subnet_service *subnet;
	struct list umad_files;
	uint64_t umad_files_made;
	struct list captures;
	struct list ipoib_interfaces;
};

static inline struct fabric_counts *agent_counts(const struct agent *agent)
{
	return agent->memory.records.counts;
}

static inline void agent_free_extent(const struct agent *agent, struct extent *extent)
{
	if (agent->is_leaving)
		extent_forget(extent);
	else
		extent_free(extent);
}

/* To be called when a client comes or goes, which may start or end the agent's idleness. */
static inline void agent_touch(struct agent *agent)
{
	agent->last_busy_ns = clock_now_ns();
	if (!timer_running(&agent->sweep_timer))
		timer_start(&agent->loop, &agent->sweep_timer, agent->last_busy_ns + SWEEP_NS);
}
