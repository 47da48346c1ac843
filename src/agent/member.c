#include "agent/member.h"

#include <stdlib.h>
#include <string.h>

#include "agent/capture.h"
#include "agent/cm.h"
#include "agent/counters.h"
#include "agent/domain.h"
#include "agent/fault.h"
#include "agent/host.h"
#include "agent/offer.h"
#include "agent/roce.h"
#include "base/bitmap.h"
#include "base/shm.h"

struct member *member_by_id(const struct agent *agent, uint32_t id)
{
	struct member *member = agent->slots[process_slot(id)];

	return member && member->id == id ? member : NULL;
}

void member_send_mail(struct agent *agent, const struct member *member)
{
	struct doorbell *doorbell = &agent->doorbells->slots[process_slot(member->id)];

	atomic_fetch_add(&agent->directory->letters[process_slot(member->id)], 1);
	atomic_store(&doorbell->mail, 1);
	doorbell_ring(doorbell, SLEEPER_THREAD);
}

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

static void attach(struct member *member, struct connection *connection)
{
	if (member->connection)
		member->connection->member = NULL;
	member->connection = connection;
	if (connection)
		connection->member = member;
}

static void admit(struct call *call, struct member *member)
{
	struct agent *agent = call->agent;
	const struct membership membership = {
		.agent = agent->instance,
		.process = member->id,
		.host = member->host->index,
	};

	list_init(&member->offers);
	list_init(&member->domains);
	list_append(&agent->members, &member->node);
	attach(member, call->connection);
	agent->slots[process_slot(member->id)] = member;
	atomic_store(&agent->directory->processes[process_slot(member->id)], member->id);

	message_set_body(&call->reply, &membership, sizeof(membership));
	message_add_fd(&call->reply, agent->directory_fd);
	message_add_fd(&call->reply, agent->doorbells_fd);
}

int serve_join(struct call *call)
{
	struct member draft = { .pid = call->connection->pid, .view_fd = call->request.fds[0] };
	struct join_request request;
	struct member *member;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	memcpy(draft.command, request.command, sizeof(draft.command) - 1);
	if (call->connection->member)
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
	member = draft.view ? malloc(sizeof(*member)) : NULL;
	if (!member) {
		pages_free(draft.view, sizeof(*draft.view));
		return refuse(call, -ENOMEM, "the agent cannot map this process's view");
	}
	*member = draft;
	call->request.fds[0] = -1;
	admit(call, member);
	return 0;
}

int serve_rejoin(struct call *call)
{
	struct membership claim;
	struct member *member;

	memcpy(&claim, call->request.body, sizeof(claim));
	member = member_by_id(call->agent, claim.process);
	if (claim.agent != call->agent->instance || !member || call->connection->member ||
	    member->pid != call->connection->pid)
		return refuse(call, -ESRCH, "this process is not in the fabric");
	attach(member, call->connection);
	return 0;
}

/* Blocks go round, so that a dead process's QP numbers stay unused for as long as can be. */
static int member_take_block(struct agent *agent, struct member *member)
{
	const struct block_owner owner = { member->id, member->host->index, member->block_count };

	/* The first block holds QPs 0 and 1, and the last the multicast QP number. */
	for (int tried = 0; tried < FABRIC_BLOCKS; tried++) {
		uint32_t block = 1 + agent->last_block++ % (FABRIC_BLOCKS - 2);

		if (!directory_owner(agent->directory, block * BLOCK_NUMBERS).process) {
			/* Pairs with the acquire in directory_owner(). */
			atomic_store_explicit(&agent->directory->blocks[block], owner,
					      memory_order_release);
			member->blocks[member->block_count++] = (uint16_t)block;
			return (int)block;
		}
	}
	return -ENOMEM;
}

int serve_block(struct call *call)
{
	struct member *member = call->connection->member;
	uint32_t first;
	int block;

	if (member->block_count == PROCESS_BLOCKS)
		return refuse(call, -ENOMEM, "a process has at most %d QP numbers",
			      PROCESS_NUMBERS);
	block = member_take_block(call->agent, member);
	if (block < 0)
		return refuse(call, block, "the fabric has run out of QP numbers");
	roce_port_steer(member->host);
	first = (uint32_t)block * BLOCK_NUMBERS;
	capture_note_number(member, first);
	message_set_body(&call->reply, &first, sizeof(first));
	return 0;
}

static void set_group(struct agent *agent, struct member *member, size_t group, bool belongs)
{
	uint32_t slot = process_slot(member->id);
	_Atomic uint64_t *word = &agent->directory->groups[group][slot / 64];
	uint64_t bit = UINT64_C(1) << slot % 64;

	bitmap_assign(member->groups, group, belongs);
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
	set_group(call->agent, call->connection->member, request.lid - FIRST_MULTICAST_LID,
		  request.member);
	return 0;
}

static void unpublish(struct agent *agent, struct member *member)
{
	for (uint32_t i = 0; i < member->block_count; i++)
		atomic_store(&agent->directory->blocks[member->blocks[i]],
			     (struct block_owner){ 0 });
	for (size_t group = 0; group < MULTICAST_LIDS; group++) {
		if (bitmap_test(member->groups, group))
			set_group(agent, member, group, false);
	}
	atomic_store(&agent->directory->processes[process_slot(member->id)], 0);
}

static void free_member(struct agent *agent, struct member *member)
{
	offers_withdraw(member);
	domains_release(member);
	capture_dismiss(member);
	attach(member, NULL);
	agent->slots[process_slot(member->id)] = NULL;
	list_remove(&member->node);
	pages_free(member->view, sizeof(*member->view));
	sys_close(member->view_fd);
	free(member);
}

static bool is_dead(const struct member *member)
{
	/* With no robust futex, as before its thread has started, the socket is all there is. */
	return view_says_dead(member->view) ||
	       (!member->connection && !atomic_load(&member->view->life));
}

void member_reap_if_dead(struct agent *agent, struct member *member)
{
	if (!is_dead(member))
		return;
	roce_port_dismiss(member);
	cm_service_dismiss(member);
	unpublish(agent, member);
	faults_dismiss(agent, member);
	counters_retire(agent, member);
	list_for_each(peer, &agent->members, struct member, node) {
		if (bitmap_test(member->linked_slots, process_slot(peer->id)))
			member_send_mail(agent, peer);
	}
	free_member(agent, member);
	agent_touch(agent);
}

void members_sweep(struct agent *agent)
{
	list_for_each_safe(member, &agent->members, struct member, node)
		member_reap_if_dead(agent, member);
}

void members_forget(struct agent *agent)
{
	list_for_each_safe(member, &agent->members, struct member, node)
		free_member(agent, member);
}
