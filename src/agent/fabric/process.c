#include "agent/fabric/process.h"

#include <stdlib.h>
#include <string.h>

#include "agent/fabric/capture.h"
#include "agent/fabric/counters.h"
#include "agent/fabric/host.h"
#include "agent/fabric/ring_setup.h"
#include "agent/fabric/udp_port.h"
#include "agent/fabric/xrc_target.h"
#include "agent/fabric/xrcd.h"
#include "base/bitmap.h"
#include "base/shm.h"
#include "control/shared/status_table.h"
#include "control/shared/xrc_table.h"

/* For a process that shows no life, to connect to the next agent. */
#define REJOIN_PATIENCE_NS (2 * NS_PER_S)

/* Returns 0 if every slot is taken. */
static uint32_t choose_id(struct agent *agent)
{
	for (int tried = 0; tried <= MAX_PROCESSES; tried++) {
		uint32_t id = ++agent_counts(agent)->last_process;

		if (id && !agent->slots[process_slot(id)])
			return id;
	}
	return 0;
}

static void attach(struct process *process, struct agent_client *client)
{
	if (process->client)
		process->client->process = NULL;
	process->client = client;
	if (client)
		client->process = process;
}

static struct process *create_process(const struct process *draft)
{
	struct process *process = malloc(sizeof(*process));

	if (!process)
		return NULL;
	*process = *draft;
	process->users = 1;
	list_init(&process->pending_rings);
	list_init(&process->taken_rings);
	list_init(&process->xrcds);
	return process;
}

static int enter_fabric(struct agent *agent, struct process *process)
{
	uint32_t slot = process_slot(process->id);

	process->view = shm_map_at(process->memory.file->fd, process->memory.place.offset,
				   sizeof(*process->view), false);
	if (!process->view)
		return -ENOMEM;
	process_save(agent, process);
	list_append(&agent->processes, &process->node);
	agent->slots[slot] = process;
	atomic_store(&agent->directory->pending_rings[slot], 0);
	atomic_store(&agent->directory->processes[slot], process->id);
	return 0;
}

/* Under `ulimit -f` a file may have room for the view alone. The status table is then private. */
static int alloc_memory(struct agent *agent, struct extent *memory)
{
	int error = extent_alloc(&agent->memory, sizeof(struct process_memory), memory);

	return error == -EFBIG ? extent_alloc(&agent->memory, sizeof(struct process_view), memory) :
				 error;
}

static int admit(struct call *call, const struct process *draft)
{
	struct agent *agent = call->agent;
	struct process *process = create_process(draft);
	struct membership membership = {
		.fabric = agent->directory->agent.fabric,
		.generation = agent->directory->agent.generation,
		.process = draft->id,
		.host = draft->host->index,
	};

	if (!process || alloc_memory(agent, &process->memory)) {
		free(process);
		return -ENOMEM;
	}
	if (enter_fabric(agent, process)) {
		process_put(agent, process);
		return -ENOMEM;
	}
	attach(process, call->client);
	membership.view = process->memory.place;
	message_set_body(&call->reply, &membership, sizeof(membership));
	message_add_fd(&call->reply, agent->memory.file.fd);
	message_add_fd(&call->reply, agent->run_dir.marker_fd);
	message_add_fd(&call->reply, process->memory.file->fd);
	return 0;
}

int serve_join(struct call *call)
{
	struct process draft = { .pid = call->client->pid };
	struct join_request request;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	memcpy(draft.command, request.command, sizeof(draft.command) - 1);
	draft.has_reporter = request.has_reporter;
	if (call->client->process)
		return refuse(call, -EISCONN, "this connection has already joined");
	if (request.host.rail)
		return refuse(call, -EINVAL, "a process joins with its first port");
	error = host_obtain(call, &request.host, &draft.host);
	if (error)
		return error;
	draft.rail_set = 1;
	if (draft.host->outages & OUTAGE_POWER)
		return refuse(call, -EHOSTDOWN,
			      "host '%s' has no power until `verbena fault power on %s`",
			      request.host.name, request.host.name);
	draft.id = choose_id(call->agent);
	if (!draft.id)
		return refuse(call, -ENOSPC, "a fabric holds at most %d processes", MAX_PROCESSES);
	if (admit(call, &draft))
		return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");
	return 0;
}

int serve_rejoin(struct call *call)
{
	struct membership claim;
	struct process *process;

	memcpy(&claim, call->request.body, sizeof(claim));
	process = process_by_id(call->agent, claim.process);
	if (claim.fabric != call->agent->directory->agent.fabric || !process ||
	    call->client->process || (process->pid && process->pid != call->client->pid))
		return refuse(call, -ESRCH, "this process is not in the fabric");
	attach(process, call->client);
	process->pid = call->client->pid;
	process_save(call->agent, process);
	return 0;
}

/* Blocks go round, so that a dead process's QP numbers stay unused for as long as can be. */
static int process_take_block(struct agent *agent, struct process *process)
{
	const struct block_owner owner = { process->id, process->host->index,
					   process->block_count };

	/* The first block holds QPs 0 and 1, and the last ones the XRC targets and multicast. */
	for (int tried = 0; tried < FABRIC_BLOCKS; tried++) {
		uint32_t block = 1 + agent_counts(agent)->last_block++ %
					     (FIRST_XRC_TARGET / BLOCK_NUMBERS - 1);

		if (!directory_owner(agent->directory, block * BLOCK_NUMBERS).process) {
			/* Pairs with the acquire in directory_owner(). */
			atomic_store_explicit(&agent->directory->blocks[block], owner,
					      memory_order_release);
			process->blocks[process->block_count++] = (uint16_t)block;
			return (int)block;
		}
	}
	return -ENOMEM;
}

int serve_block(struct call *call)
{
	struct process *process = call->client->process;
	uint32_t ordinal, first;
	int block;

	/* The last agent may have given out this block, and died before it could say so. */
	memcpy(&ordinal, call->request.body, sizeof(ordinal));
	if (ordinal >= PROCESS_BLOCKS || ordinal > process->block_count)
		return refuse(call, -ENOMEM, "a process has at most %d QP numbers",
			      PROCESS_NUMBERS);
	block = ordinal < process->block_count ? process->blocks[ordinal] :
						 process_take_block(call->agent, process);
	if (block < 0)
		return refuse(call, block, "the fabric has run out of QP numbers");
	roce_port_steer(process->host);
	first = (uint32_t)block * BLOCK_NUMBERS;
	capture_note_number(process, first);
	message_set_body(&call->reply, &first, sizeof(first));
	return 0;
}

static void set_group(struct agent *agent, struct process *process, size_t group, bool belongs)
{
	uint32_t slot = process_slot(process->id);
	_Atomic uint64_t *word = &agent->directory->groups[group][slot / 64];
	uint64_t bit = UINT64_C(1) << slot % 64;

	bitmap_assign(agent_counts(agent)->groups_used, group, true);
	bitmap_assign(process->groups, group, belongs);
	if (belongs)
		atomic_fetch_or(word, bit);
	else
		atomic_fetch_and(word, ~bit);
}

int serve_multicast(struct call *call)
{
	struct multicast_request request;

	memcpy(&request, call->request.body, sizeof(request));
	if (!lid_is_multicast(request.lid))
		return refuse(call, -EINVAL, "0x%x is no multicast LID", request.lid);
	set_group(call->agent, call->client->process, request.lid - FIRST_MULTICAST_LID,
		  request.member);
	return 0;
}

static void unpublish(struct agent *agent, struct process *process)
{
	for (uint32_t i = 0; i < process->block_count; i++)
		atomic_store(&agent->directory->blocks[process->blocks[i]],
			     (struct block_owner){ .host = process->host->index });
	for (size_t group = 0; group < MULTICAST_LIDS; group++) {
		if (bitmap_test(process->groups, group))
			set_group(agent, process, group, false);
	}
	agent->directory->orders[process_slot(process->id)].issued = 0;
	atomic_store(&agent->directory->processes[process_slot(process->id)], 0);
}

static void leave_fabric(struct agent *agent, struct process *process)
{
	agent->slots[process_slot(process->id)] = NULL;
	xrcd_release(agent, process);
	rings_release(agent, process);
	process->has_ended = true;
	process_save(agent, process);
	capture_release(process);
	attach(process, NULL);
	list_remove(&process->node);
	pages_free(process->view, sizeof(*process->view));
	process_put(agent, process);
}

static bool is_dead(const struct agent *agent, const struct process *process)
{
	bool may_rejoin = agent->directory->agent.generation > 1 &&
			  clock_now_ns() < agent->started_ns + REJOIN_PATIENCE_NS;

	/* With no robust futex, as before its thread has started, the socket is all there is. */
	return view_says_dead(process->view) ||
	       (!process->client && !atomic_load(&process->view->life) && !may_rejoin);
}

void process_reap_if_dead(struct agent *agent, struct process *process)
{
	if (!is_dead(agent, process))
		return;
	roce_port_release(process);
	agent->hooks->process_ended(process);
	xrc_targets_release(agent, process);
	unpublish(agent, process);
	counters_retire(agent, process);
	host_save(agent, process->host);
	leave_fabric(agent, process);
	agent_touch(agent);
}

void processes_sweep(struct agent *agent)
{
	list_for_each_safe(process, &agent->processes, struct process, node)
		process_reap_if_dead(agent, process);
}

void processes_forget(struct agent *agent)
{
	list_for_each_safe(process, &agent->processes, struct process, node)
		leave_fabric(agent, process);
}

static int restore_process(struct agent *agent, uint32_t id, struct list *ended)
{
	const struct process_record *record = record_read(&agent->memory.records, id);
	struct process *process;

	if (record->host >= agent->host_count)
		return -EBADMSG;
	process = create_process(&(struct process){
		.id = record->id,
		.pid = record->pid_namespace == agent->pid_namespace ? record->pid : 0,
		.host = agent->hosts[record->host],
		.rail_set = record->rail_set,
		.memory = extent_restore(&agent->memory, record->memory),
		.udp_socket = record->udp_socket,
		.has_ended = record->has_ended,
		.has_reporter = record->has_reporter,
		.record = id,
	});
	if (!process)
		return -ENOMEM;
	memcpy(process->command, record->command, sizeof(process->command));
	if (!process->has_ended)
		return enter_fabric(agent, process);
	list_append(ended, &process->node);
	return 0;
}

static void restore_blocks(struct agent *agent)
{
	for (uint32_t block = 0; block < FABRIC_BLOCKS; block++) {
		struct block_owner owner = directory_owner(agent->directory, block * BLOCK_NUMBERS);
		struct process *process = process_by_id(agent, owner.process);

		if (process && owner.ordinal < PROCESS_BLOCKS) {
			process->blocks[owner.ordinal] = (uint16_t)block;
			process->block_count =
				(uint16_t)max_u32(process->block_count, owner.ordinal + 1U);
		}
	}
}

static void restore_groups(struct agent *agent, struct process *process)
{
	uint32_t slot = process_slot(process->id);

	for (size_t group = 0; group < MULTICAST_LIDS; group++) {
		if (bitmap_test(agent_counts(agent)->groups_used, group))
			bitmap_assign(process->groups, group,
				      agent->directory->groups[group][slot / 64] >> slot % 64 & 1);
	}
}

int processes_restore(struct agent *agent)
{
	struct list ended;
	int error;

	list_init(&ended);
	for_each_record(id, &agent->memory.records, RECORD_PROCESS)
	{
		error = restore_process(agent, id, &ended);
		if (error)
			return error;
	}
	error = rings_restore(agent, &ended);
	list_for_each_safe(process, &ended, struct process, node)
		process_put(agent, process);
	restore_blocks(agent);
	list_for_each(process, &agent->processes, struct process, node) {
		restore_groups(agent, process);
		process_notify(agent, process);
	}
	return error;
}
