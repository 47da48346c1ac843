/* What is kept of a process: for the next agent, and for peers that outlive it. */
#include <stdlib.h>
#include <string.h>

#include "agent/fabric/host.h"
#include "agent/fabric/process.h"

void process_save(struct agent *agent, struct process *process)
{
	struct process_record record = {
		.id = process->id,
		.pid = process->pid,
		.pid_namespace = agent->pid_namespace,
		.memory = process->memory.place,
		.rail_set = process->rail_set,
		.host = process->host->index,
		.udp_socket = process->udp_socket,
		.has_ended = process->has_ended,
		.has_reporter = process->has_reporter,
	};

	memcpy(record.command, process->command, sizeof(record.command));
	record_save(&agent->memory.records, &process->record, RECORD_PROCESS, &record);
}

void process_put(struct agent *agent, struct process *process)
{
	/* The page or two that say whether it lives and what it has counted. */
	uint64_t kept = process->has_reporter ? align_up(offsetof(struct process_view, proxies),
							 (uint64_t)getpagesize()) :
						0;

	if (--process->users)
		return;
	process->memory.place.offset += kept;
	process->memory.place.size -= kept;
	record_remove(&agent->memory.records, process->record);
	agent_free_extent(agent, &process->memory);
	free(process);
}
