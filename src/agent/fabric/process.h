/*
 * The processes in the fabric, and what each holds there. A process lives until its view says that
 * it has died: a closed socket alone proves nothing, since its host may have closed that.
 */
#pragma once

#include "agent/fabric/host.h"

struct process {
	struct list node;
	uint32_t id;
	pid_t pid;
	char command[COMMAND_SIZE];
	struct host *host; /* Its rail 0. */
	uint32_t rail_set; /* The ports that it has there. */
	struct agent_client *client; /* May be NULL. */
	struct cm_session *cm_session; /* So may this. */
	struct capture *capture; /* And this. */

	const struct process_view *view;
	struct extent memory;
	uint16_t udp_socket; /* Its place in its host's port, or 0. */

	/* One that has ended is kept, for its view, until its peers have closed their rings. */
	bool has_ended;
	bool has_reporter;
	uint32_t users;
	uint32_t record;

	struct list pending_rings;
	struct list taken_rings;
	struct list xrcds;
	uint64_t groups[(MULTICAST_LIDS + 63) / 64];
	uint16_t blocks[PROCESS_BLOCKS];
	uint16_t block_count;
};

static inline bool process_has_port(const struct process *process, const struct host *port)
{
	return process->host == port->first && rails_have(process->rail_set, port->spec.rail);
}

/* Takes any @rail, and returns NULL if the process has no port there. */
static inline struct host *process_port(const struct agent *agent, const struct process *process,
					uint32_t rail)
{
	return rails_have(process->rail_set, rail) ? host_rail(agent, process->host, rail) : NULL;
}

/* As devices_main_rail(). */
static inline struct host *process_main_port(const struct agent *agent,
					     const struct process *process)
{
	for_each_rail(rail, process->rail_set) {
		struct host *port = host_rail(agent, process->host, rail);

		if (spec_is_usable(&port->spec))
			return port;
	}
	return process->host;
}

/* NULL if there is no such process. */
static inline struct process *process_by_id(const struct agent *agent, uint32_t id)
{
	struct process *process = agent->slots[process_slot(id)];

	return process && process->id == id ? process : NULL;
}

/* Tells the process that it has a new link or a port event, or has lost a peer. */
static inline void process_notify(struct agent *agent, const struct process *process)
{
	struct doorbell *doorbell = &agent->doorbells->slots[process_slot(process->id)];

	atomic_fetch_add(&agent->directory->notice_counts[process_slot(process->id)], 1);
	doorbell_give_notice(doorbell);
}

/* process_record.c */

struct process_record {
	uint32_t id;
	int32_t pid;
	uint64_t pid_namespace; /* The agent's, in which `pid` holds. */
	char command[COMMAND_SIZE];
	struct file_extent memory;
	uint32_t rail_set;
	uint16_t host;
	uint16_t udp_socket;
	bool has_ended;
	bool has_reporter;
};

void process_save(struct agent *agent, struct process *process);
/* Drops one of its `users`, and frees it after the last. */
void process_put(struct agent *agent, struct process *process);

/* process.c */

/* Brings back those in the last agent's records, with their numbers, groups and rings. */
int processes_restore(struct agent *agent);

/* Frees all that a dead process held, as the kernel would. */
void process_reap_if_dead(struct agent *agent, struct process *process);
void processes_sweep(struct agent *agent);
/* For the agent's exit: leaves the directory as it is, so that established traffic goes on. */
void processes_forget(struct agent *agent);

int serve_join(struct call *call);
int serve_rejoin(struct call *call);
int serve_block(struct call *call);
int serve_multicast(struct call *call);
