/* Each host's counters: the sums of its processes', past and present, and of the agent's own. */
#pragma once

#include "agent/base/call.h"
#include "control/shared/port_counters.h"

/*
 * Gives @host's port counters as they are now, with what has been cleared taken off. They count
 * the frames that a cable would have carried: see docs/status.md. The cost grows with the number
 * of processes in the fabric.
 */
void port_counters_read(const struct agent *agent, const struct host *host,
			struct port_counters *counters);

/* Restarts from 0 each counter whose bit, 1 << PORT_..., is in @mask. sysfs shows that too. */
void port_counters_clear(struct agent *agent, struct host *host, uint64_t mask);

/* Counts a MAD that the agent has carried. Either end is NULL if it is no host of this fabric. */
void port_counters_add_mad(struct host *from, struct host *to);

/* Adds up what @process has counted for itself on @port, if it has that one. */
void counters_add_view(uint64_t sums[COUNTER_COUNT], const struct process *process,
		       const struct host *port);

/* Adds, to each of the @status's hosts, what a process has counted for that one. */
void counters_add_proxies(struct fabric_status *status, const struct process_view *view);

struct traffic counters_traffic(const struct host *host, const uint64_t sums[COUNTER_COUNT]);

/* Keeps what a process has counted, before its view goes. */
void counters_retire(struct agent *agent, const struct process *process);
