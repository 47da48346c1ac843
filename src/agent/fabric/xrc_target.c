#include "agent/fabric/xrc_target.h"

#include <stdlib.h>
#include <string.h>

#include "agent/fabric/host.h"
#include "agent/fabric/xrcd.h"
#include "base/bitmap.h"
#include "control/shared/xrc_table.h"

#define MAX_XRC_HANDLES (4 * MAX_XRC_TARGETS)

struct xrc_handle {
	uint64_t name;
	uint32_t process; /* 0 for a free entry. */
	uint32_t index; /* Of its target. */
};

/*
 * The processes map only the table. The handles are the record for the next agent, and the rest
 * follows from them: see settle().
 */
struct xrc_memory {
	union {
		struct xrc_table table;
		uint8_t table_pages[SHM_ALIGN(sizeof(struct xrc_table))];
	};
	uint32_t next_index;
	uint32_t handle_count; /* With the free ones among them. */
	uint64_t existing[MAX_XRC_TARGETS / 64];
	struct xrc_handle handles[MAX_XRC_HANDLES];
};

struct xrc_targets {
	struct extent extent;
	struct xrc_memory *memory;
};

static int adopt(struct agent *agent, struct extent extent)
{
	struct xrc_targets *targets = malloc(sizeof(*targets));
	struct xrc_memory *memory =
		targets ? shm_map_at(extent.file->fd, extent.place.offset, sizeof(*memory), true) :
			  NULL;

	if (!memory) {
		free(targets);
		extent_forget(&extent);
		return -ENOMEM;
	}
	*targets = (struct xrc_targets){ extent, memory };
	agent_counts(agent)->xrc_table_offset = extent.place.offset;
	agent->xrc = targets;
	return 0;
}

static int create(struct agent *agent)
{
	struct extent extent;
	int error = extent_alloc(&agent->memory, sizeof(struct xrc_memory), &extent);

	return error ? error : adopt(agent, extent);
}

int serve_xrc_table(struct call *call)
{
	const struct process *process = call->client->process;
	struct agent *agent = call->agent;
	int error = agent->xrc ? 0 : create(agent);

	if (error)
		return refuse(call, -ENOMEM, "the agent cannot make the table of XRC QPs: %s",
			      strerror(-error));
	agent->xrc->memory->table.members[process_slot(process->id)] = process->host->index + 1;
	message_set_body(&call->reply, &agent->xrc->extent.place, sizeof(struct file_extent));
	message_add_fd(&call->reply, agent->xrc->extent.file->fd);
	return 0;
}

static uint32_t number_of(const struct process *process)
{
	return (uint32_t)process->blocks[0] * BLOCK_NUMBERS;
}

/* Gives the target at @index a holder, or else ends it. */
static void settle(struct agent *agent, uint32_t index)
{
	struct xrc_memory *memory = agent->xrc->memory;
	struct xrc_target *target = &memory->table.targets[index];
	uint32_t count = 0;

	for (uint32_t i = 0; i < memory->handle_count; i++) {
		const struct xrc_handle *handle = &memory->handles[i];
		const struct process *process =
			handle->index == index ? process_by_id(agent, handle->process) : NULL;

		if (process && !count++)
			target->holder = number_of(process);
	}
	target->handles = count;
	if (count)
		return;
	target->domain = 0;
	bitmap_assign(memory->existing, index, false);
}

/* Returns that handle, or else a free entry, or else NULL. */
static struct xrc_handle *find_handle(struct xrc_memory *memory, uint32_t process, uint64_t name)
{
	struct xrc_handle *end = memory->handles + memory->handle_count, *spare = NULL;

	for (struct xrc_handle *handle = memory->handles; handle < end; handle++) {
		if (handle->process == process && handle->name == name)
			return handle;
		if (!handle->process && !spare)
			spare = handle;
	}
	if (spare || memory->handle_count == MAX_XRC_HANDLES)
		return spare;
	memory->handle_count++;
	return end;
}

static uint16_t resets_of(const struct xrc_target *target)
{
	const struct xrc_phase phase = atomic_load(&target->phase);

	return phase.resets;
}

/* Numbers go round, so that one whose QP has gone stays unused for as long as can be. */
static int add_target(struct xrc_memory *memory, const struct process *process,
		      const struct xrc_request *request)
{
	for (uint32_t tried = 0; tried < MAX_XRC_TARGETS; tried++) {
		uint32_t index = memory->next_index++ % MAX_XRC_TARGETS;
		struct xrc_target *target = &memory->table.targets[index];
		uint16_t resets;

		if (bitmap_test(memory->existing, index))
			continue;
		bitmap_assign(memory->existing, index, true);
		resets = resets_of(target) + 1;
		memset(&target->attr, 0, sizeof(target->attr));
		target->position = 0;
		target->changes++;
		atomic_store(&target->phase, ((struct xrc_phase){ IBV_QPS_RESET, resets }));
		target->host = process->host->index;
		target->adapter = (uint16_t)request->adapter;
		target->domain = request->domain;
		return (int)index;
	}
	return -ENOMEM;
}

static int add_handle(struct call *call, const struct xrc_request *request,
		      struct xrc_handle *handle)
{
	struct xrc_memory *memory = call->agent->xrc->memory;
	const struct xrc_target *target = xrc_table_find(&memory->table, request->number);
	int index = (int)(request->number - FIRST_XRC_TARGET);

	if (request->creates)
		index = add_target(memory, call->client->process, request);
	else if (!target || target->domain != request->domain)
		return refuse(call, -EINVAL, "that XRC domain has no QP 0x%x", request->number);
	if (index < 0)
		return refuse(call, -ENOMEM, "a fabric has at most %d XRC receive QPs",
			      MAX_XRC_TARGETS);
	handle->name = request->name;
	handle->index = (uint32_t)index;
	atomic_signal_fence(memory_order_seq_cst);
	handle->process = call->client->process->id;
	settle(call->agent, handle->index);
	return 0;
}

int serve_xrc_hold(struct call *call)
{
	const struct process *process = call->client->process;
	struct xrc_request request;
	struct xrc_handle *handle;
	uint32_t number;
	int error;

	memcpy(&request, call->request.body, sizeof(request));
	if (!call->agent->xrc || !process->block_count || !xrcd_is_open(process, request.domain))
		return refuse(call, -EINVAL, "this process does not have XRC domain %u open",
			      request.domain);
	handle = find_handle(call->agent->xrc->memory, process->id, request.name);
	if (!handle)
		return refuse(call, -ENOMEM, "a fabric has at most %d handles on XRC receive QPs",
			      MAX_XRC_HANDLES);
	/* The last agent may have done this, and died before it could say so. */
	error = handle->process ? 0 : add_handle(call, &request, handle);
	if (error)
		return error;
	number = FIRST_XRC_TARGET + handle->index;
	message_set_body(&call->reply, &number, sizeof(number));
	return 0;
}

static void release(struct agent *agent, struct xrc_handle *handle)
{
	handle->process = 0;
	settle(agent, handle->index);
}

int serve_xrc_release(struct call *call)
{
	const struct process *process = call->client->process;
	struct agent *agent = call->agent;
	struct xrc_handle *handle;
	uint64_t name;

	memcpy(&name, call->request.body, sizeof(name));
	handle = agent->xrc ? find_handle(agent->xrc->memory, process->id, name) : NULL;
	if (handle && handle->process) {
		release(agent, handle);
		xrc_table_notify(&agent->xrc->memory->table, agent->doorbells,
				 process->host->index);
	}
	return 0;
}

bool xrc_targets_fail(struct agent *agent, uint32_t number)
{
	struct xrc_table *table = agent->xrc ? &agent->xrc->memory->table : NULL;
	struct xrc_target *target = xrc_table_find(table, number);

	if (!target)
		return false;
	if (xrc_target_fail(target, resets_of(target)))
		target->events[XRC_EVENT_FATAL]++;
	xrc_table_notify(table, agent->doorbells, target->host);
	return true;
}

static bool has_members(const struct xrc_table *table)
{
	for (uint32_t slot = 0; slot < MAX_PROCESSES; slot++) {
		if (table->members[slot])
			return true;
	}
	return false;
}

void xrc_targets_release(struct agent *agent, const struct process *process)
{
	struct xrc_memory *memory = agent->xrc ? agent->xrc->memory : NULL;

	if (!memory || !memory->table.members[process_slot(process->id)])
		return;
	for (uint32_t i = 0; i < memory->handle_count; i++) {
		if (memory->handles[i].process == process->id)
			release(agent, &memory->handles[i]);
	}
	memory->table.members[process_slot(process->id)] = 0;
	xrc_table_notify(&memory->table, agent->doorbells, process->host->index);
	if (has_members(&memory->table))
		return;
	agent_counts(agent)->xrc_table_offset = 0;
	xrc_targets_forget(agent);
}

int xrc_targets_restore(struct agent *agent)
{
	const struct file_extent place = { agent_counts(agent)->xrc_table_offset,
					   SHM_ALIGN(sizeof(struct xrc_memory)) };

	if (!place.offset)
		return 0;
	if (adopt(agent, extent_restore(&agent->memory, place)))
		return -ENOMEM;
	for (uint32_t index = 0; index < MAX_XRC_TARGETS; index++) {
		if (bitmap_test(agent->xrc->memory->existing, index))
			settle(agent, index);
	}
	return 0;
}

void xrc_targets_forget(struct agent *agent)
{
	if (!agent->xrc)
		return;
	pages_free(agent->xrc->memory, sizeof(*agent->xrc->memory));
	agent_free_extent(agent, &agent->xrc->extent);
	free(agent->xrc);
	agent->xrc = NULL;
}
