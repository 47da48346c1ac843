/*
 * The agent does for one fabric what the kernels and the switch would do. It is a single-threaded
 * event loop that never blocks on a client, and is never on the data path.
 */
#pragma once

#include "agent/loop.h"
#include "agent/run_dir.h"
#include "control/protocol/protocol.h"

struct host;
struct process;

struct agent {
	struct loop loop;
	struct run_dir run_dir;
	uint64_t instance;

	struct watch listener;
	struct watch signals;
	struct timer housekeeping;
	struct list clients;
	int spare_fd; /* Given up to accept, and so turn away, a client when descriptors run out. */
	bool leaves_when_idle;
	uint64_t last_busy_ns;

	struct directory *directory;
	struct doorbells *doorbells;
	int directory_fd;
	int doorbells_fd;

	struct host *hosts[MAX_HOSTS];
	uint32_t host_count;
	const struct port_hooks *port_hooks;

	struct list processes;
	struct process *slots[MAX_PROCESSES];
	uint32_t last_process;
	uint32_t last_block;
	uint64_t xrcd_made;

	struct cm_service *cm;
	struct subnet_service *subnet;
	struct list umad_files;
	uint64_t umad_files_made;
	struct list captures;
	struct list interfaces;
};

struct agent_options {
	bool leaves_when_idle;
	void (*ready)(void); /* If not NULL, called once clients can connect. */
};

/*
 * Serves the fabric until `verbena down`, SIGINT, SIGTERM or SIGHUP. Returns -EBUSY, in silence,
 * if another agent has the fabric. Prints the cause of any other failure.
 */
int agent_run(const struct settings *settings, const struct agent_options *options);

/* To be called when a client comes or goes, which may start or end the agent's idleness. */
void agent_touch(struct agent *agent);
