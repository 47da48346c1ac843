#include "agent/fabric/process.h"

#include <stdlib.h>
#include <string.h>

#include "agent/fabric/capture.h"
#include "agent/fabric/counters.h"
#include "agent/fabric/host.h"
#include "agent/fabric/ring_setup.h"
#include "agent/fabric/udp_port.h"
#include "agent/fabric/xrcd.h"
#include "base/bitmap.h"
#include "base/shm.h"

/* Returns 0 if every slot is taken. */
static uint32_t choose_id(struct agent *agent)
{
	for (int tried = 0; tried <= MAX_PROCESSES; tried++) {
		uint32_t id = ++agent->last_process;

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

static void admit(struct call *call, struct process *process)
{
	struct agent *agent = call->agent;
	const struct membership membership = {
		.agent = agent->instance,
		.process = process->id,
		.host = process->host->index,
	};

	list_init(&process->ring_setups);
	list_init(&process->xrcds);
	list_append(&agent->processes, &process->node);
	attach(process, call->client);
	agent->slots[process_slot(process->id)] = process;
	atomic_store(&agent->directory->processes[process_slot(process->id)], process->id);

	message_set_body(&call->reply, &membership, sizeof(membership));
	message_add_fd(&call->reply, agent->directory_fd);
	message_add_fd(&call->reply, agent->doorbells_fd);
}

int serve_join(struct call *call)
{
	struct process draft = { .pid = call->client->pid, .view_fd = call->request.fds[0] };
	struct join_request request;
	struct process *process;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	memcpy(draft.command, request.command, sizeof(draft.command) - 1);
	if (call->client->process)
		return refuse(call, -EISCONN, "this connection has already joined");
	error = host_obtain(call, &request.host, &draft.host);
	if (error)
		return error;
	if (draft.host->outages & OUTAGE_POWER)
		return refuse(call, -EHOSTDOWN,
			      "host '%s' has no power until `verbena fault power on %s`",
			      request.host.name, request.host.name);
	draft.id = choose_id(call->agent);
	if (!draft.id)
		return refuse(call, -ENOSPC, "a fabric holds at most %d processes", MAX_PROCESSES);
	draft.view = shm_map(draft.view_fd, sizeof(*draft.view), false);
	process = draft.view ? malloc(sizeof(*process)) : NULL;
	if (!process) {
		pages_free(draft.view, sizeof(*draft.view));
		return refuse(call, -ENOMEM, "the agent cannot map this process's view");
	}
	*process = draft;
	call->request.fds[0] = -1;
	admit(call, process);
	return 0;
}

int serve_rejoin(struct call *call)
{
	struct membership claim;
	struct process *process;

	memcpy(&claim, call->request.body, sizeof(claim));
	process = process_by_id(call->agent, claim.process);
	if (claim.agent != call->agent->instance || !process || call->client->process ||
	    process->pid != call->client->pid)
		return refuse(call, -ESRCH, "this process is not in the fabric");
	attach(process, call->client);
	return 0;
}

/* Blocks go round, so that a dead process's QP numbers stay unused for as long as can be. */
static int process_take_block(struct agent *agent, struct process *process)
{
	const struct block_owner owner = { process->id, process->host->index,
					   process->block_count };

	/* The first block holds QPs 0 and 1, and the last the multicast QP number. */
	for (int tried = 0; tried < FABRIC_BLOCKS; tried++) {
		uint32_t block = 1 + agent->last_block++ % (FABRIC_BLOCKS - 2);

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
	uint32_t first;
	int block;

	if (process->block_count == PROCESS_BLOCKS)
		return refuse(call, -ENOMEM, "a process has at most %d QP numbers",
			      PROCESS_NUMBERS);
	block = process_take_block(call->agent, process);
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
			     (struct block_owner){ 0 });
	for (size_t group = 0; group < MULTICAST_LIDS; group++) {
		if (bitmap_test(process->groups, group))
			set_group(agent, process, group, false);
	}
	agent->directory->orders[process_slot(process->id)].issued = 0;
	atomic_store(&agent->directory->processes[process_slot(process->id)], 0);
}

static void free_process(struct agent *agent, struct process *process)
{
	ring_setups_release(process);
	xrcd_release(process);
	capture_release(process);
	attach(process, NULL);
	agent->slots[process_slot(process->id)] = NULL;
	list_remove(&process->node);
	pages_free(process->view, sizeof(*process->view));
	sys_close(process->view_fd);
	free(process);
}

static bool is_dead(const struct process *process)
{
	/* With no robust futex, as before its thread has started, the socket is all there is. */
	return view_says_dead(process->view) ||
	       (!process->client && !atomic_load(&process->view->life));
}

void process_reap_if_dead(struct agent *agent, struct process *process)
{
	if (!is_dead(process))
		return;
	roce_port_release(process);
	agent->hooks->process_ended(process);
	unpublish(agent, process);
	counters_retire(agent, process);
	list_for_each(peer, &agent->processes, struct process, node) {
		if (bitmap_test(process->linked_slots, process_slot(peer->id)))
			process_notify(agent, peer);
	}
	free_process(agent, process);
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
		free_process(agent, process);
}
