#include "agent/fabric/ring_setup.h"

#include <stdlib.h>
#include <string.h>

#include "agent/fabric/host.h"

enum end_state {
	END_PENDING,
	END_TAKEN,
	END_CLOSED,
};

struct ring_end {
	struct list node; /* In one of its process's two lists, until it is closed. */
	struct ring_memory *rings;
	struct process *process;
	enum end_state state;
	bool is_unwanted; /* Its process has seen the peer die before the agent has. */
};

struct ring_memory {
	struct extent extent;
	struct ring_end ends[2];
	uint32_t record;
};

struct rings_record {
	struct file_extent place;
	uint32_t processes[2];
	uint32_t states[2];
};

static struct process *peer_of(const struct ring_end *end)
{
	return end->rings->ends[end == &end->rings->ends[0]].process;
}

static void save(struct agent *agent, struct ring_memory *rings)
{
	const struct rings_record record = {
		rings->extent.place,
		{ rings->ends[0].process->id, rings->ends[1].process->id },
		{ rings->ends[0].state, rings->ends[1].state },
	};

	record_save(&agent->memory.records, &rings->record, RECORD_RINGS, &record);
}

static _Atomic uint32_t *pending_count(struct agent *agent, const struct process *process)
{
	return &agent->directory->pending_rings[process_slot(process->id)];
}

static void attach_end(struct agent *agent, struct ring_memory *rings, int side,
		       struct process *process, enum end_state state)
{
	struct ring_end *end = &rings->ends[side];

	*end = (struct ring_end){ .rings = rings, .process = process, .state = state };
	list_init(&end->node);
	process->users++;
	if (state != END_CLOSED)
		list_append(state == END_PENDING ? &process->pending_rings : &process->taken_rings,
			    &end->node);
	if (state == END_PENDING)
		++*pending_count(agent, process);
}

static void set_state(struct agent *agent, struct ring_end *end, enum end_state state)
{
	if (end->state == END_PENDING)
		--*pending_count(agent, end->process);
	end->state = state;
	list_remove(&end->node);
	if (state == END_TAKEN)
		list_append(&end->process->taken_rings, &end->node);
	save(agent, end->rings);
}

static void free_if_closed(struct agent *agent, struct ring_memory *rings)
{
	if (rings->ends[0].state != END_CLOSED || rings->ends[1].state != END_CLOSED)
		return;
	record_remove(&agent->memory.records, rings->record);
	agent_free_extent(agent, &rings->extent);
	process_put(agent, rings->ends[0].process);
	process_put(agent, rings->ends[1].process);
	free(rings);
}

static void close_end(struct agent *agent, struct ring_end *end)
{
	struct ring_memory *rings = end->rings;

	set_state(agent, end, END_CLOSED);
	free_if_closed(agent, rings);
}

/* Under `ulimit -f` the rings of further lanes would fill a file with very few pairs. */
static uint64_t rings_size(const struct agent *agent)
{
	return agent->memory.file_limit < INT64_MAX ? LINK_MEMORY_SIZE + LINK_TAIL_SIZE :
						      LINK_FILE_SIZE;
}

static int create_rings(struct agent *agent, struct process *process, struct process *peer,
			struct ring_end **end)
{
	struct ring_memory *rings = calloc(1, sizeof(*rings));
	int error =
		rings ? extent_alloc(&agent->memory, rings_size(agent), &rings->extent) : -ENOMEM;

	if (error) {
		free(rings);
		return error;
	}
	attach_end(agent, rings, 0, process, END_PENDING);
	attach_end(agent, rings, 1, peer, END_PENDING);
	save(agent, rings);
	process_notify(agent, peer);
	*end = &rings->ends[0];
	return 0;
}

static struct ring_end *find_in(const struct list *ends, uint32_t peer)
{
	list_for_each(end, ends, struct ring_end, node) {
		if (peer_of(end)->id == peer)
			return end;
	}
	return NULL;
}

static uint32_t peer_named(const struct call *call)
{
	uint32_t id;

	memcpy(&id, call->request.body, sizeof(id));
	return id;
}

static struct ring_end *find_end(const struct call *call)
{
	const struct process *process = call->client->process;

	return find_in(&process->pending_rings, peer_named(call)) ?:
		       find_in(&process->taken_rings, peer_named(call));
}

static int describe_rings(struct call *call, bool sends_files)
{
	struct agent *agent = call->agent;
	struct process *process = call->client->process;
	struct process *peer = process_by_id(agent, peer_named(call));
	struct ring_end *end = peer_named(call) ?
				       find_end(call) :
				       list_first(&process->pending_rings, struct ring_end, node);
	struct ring_setup setup;

	/* A process may see that its peer has died, and close their rings, before we do. */
	if ((!end || end->state == END_TAKEN) &&
	    (!peer || peer == process || view_says_dead(peer->view)))
		return -ENOENT;
	if (!end && create_rings(agent, process, peer, &end))
		return refuse(call, -ENOMEM, "the agent is out of memory or descriptors");
	peer = peer_of(end);
	setup = (struct ring_setup){
		.peer = peer->id,
		.host = peer->host->index,
		.rings = end->rings->extent.place,
		.view = peer->memory.place,
		.is_in_fabric_file = end->rings->extent.file == &agent->memory.file &&
				     peer->memory.file == &agent->memory.file,
	};
	message_set_body(&call->reply, &setup, sizeof(setup));
	if (sends_files) {
		message_add_fd(&call->reply, end->rings->extent.file->fd);
		message_add_fd(&call->reply, peer->memory.file->fd);
	}
	return 0;
}

int serve_rings(struct call *call)
{
	return describe_rings(call, false);
}

int serve_rings_with_files(struct call *call)
{
	return describe_rings(call, true);
}

int serve_rings_taken(struct call *call)
{
	struct ring_end *end = find_end(call);

	if (end)
		set_state(call->agent, end, END_TAKEN);
	return 0;
}

int serve_rings_closed(struct call *call)
{
	struct ring_end *end = find_end(call);

	/* While the peer lives, these two must never get a second pair of rings. */
	if (end && !process_by_id(call->agent, peer_named(call)))
		close_end(call->agent, end);
	else if (end)
		end->is_unwanted = true;
	return 0;
}

static void release_end(struct agent *agent, struct ring_end *end)
{
	struct ring_end *other = &end->rings->ends[end == &end->rings->ends[0]];

	if (other->is_unwanted && other->state != END_CLOSED)
		set_state(agent, other, END_CLOSED);
	if (other->state != END_CLOSED)
		process_notify(agent, other->process);
	close_end(agent, end);
}

void rings_release(struct agent *agent, struct process *process)
{
	list_for_each_safe(end, &process->pending_rings, struct ring_end, node)
		release_end(agent, end);
	list_for_each_safe(end, &process->taken_rings, struct ring_end, node)
		release_end(agent, end);
}

static struct process *find_restored(const struct agent *agent, const struct list *ended,
				     uint32_t id)
{
	if (process_by_id(agent, id))
		return process_by_id(agent, id);
	list_for_each(process, ended, struct process, node) {
		if (process->id == id)
			return process;
	}
	return NULL;
}

int rings_restore(struct agent *agent, const struct list *ended)
{
	for_each_record(id, &agent->memory.records, RECORD_RINGS)
	{
		const struct rings_record *record = record_read(&agent->memory.records, id);
		struct process *processes[2] = { find_restored(agent, ended, record->processes[0]),
						 find_restored(agent, ended,
							       record->processes[1]) };
		struct ring_memory *rings;

		if (!processes[0] || !processes[1])
			return -EBADMSG;
		rings = calloc(1, sizeof(*rings));
		if (!rings)
			return -ENOMEM;
		rings->extent = extent_restore(&agent->memory, record->place);
		rings->record = id;
		for (int side = 0; side < 2; side++)
			attach_end(agent, rings, side, processes[side],
				   processes[side]->has_ended ? END_CLOSED : record->states[side]);
		free_if_closed(agent, rings);
	}
	return 0;
}
