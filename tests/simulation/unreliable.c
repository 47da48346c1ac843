/*
 * The part of the model for UC and UD. A message may be lost, come late or come twice, but it comes
 * whole or not at all, and each fault of the network costs a bounded number of them.
 */
#include <endian.h>
#include <string.h>

#include "model.h"

/* The packet's own message, and one that it interrupts or whose receive it takes. */
#define MESSAGES_PER_FAULT 2

void unreliable_see_send(struct model *model, const struct ibv_wc *wc)
{
	const struct request *requests = model->program->requests;
	unsigned int index = (unsigned int)wc->wr_id;
	enum ibv_wc_status expected = IBV_WC_SUCCESS;

	for (; model->sends_done < index; model->sends_done++)
		require(!requests[model->sends_done].is_signaled && !model->has_send_error &&
				requests[model->sends_done].flaw != FLAW_LKEY,
			"request %u was passed over", model->sends_done);
	model->sends_done++;
	if (model->is_broken || model->has_send_error)
		expected = IBV_WC_WR_FLUSH_ERR;
	else if (requests[index].flaw == FLAW_LKEY)
		expected = IBV_WC_LOC_PROT_ERR;
	require(wc->status == expected, "request %u has status %d, not %d", index, wc->status,
		expected);
	require(wc->status || requests[index].is_signaled, "request %u was not signaled", index);
	model->has_send_error |= wc->status != IBV_WC_SUCCESS;
}

static bool is_deliverable(const struct request *request)
{
	return request->flaw != FLAW_LKEY && request->flaw != FLAW_RKEY;
}

static bool is_message(const struct model *model, const struct request *request,
		       const struct ibv_wc *wc, const uint8_t *buffer)
{
	bool has_immediate = request->opcode != IBV_WR_SEND;
	uint32_t header = header_size(model->program);
	const uint8_t *bytes =
		request_is_send(request) ? buffer + header : model->memory->arena + request->target;

	return request_takes_receive(request) && is_deliverable(request) &&
	       wc->byte_len == header + request->length &&
	       (wc->opcode == IBV_WC_RECV) == request_is_send(request) &&
	       !!(wc->wc_flags & IBV_WC_WITH_IMM) == has_immediate &&
	       (!has_immediate || be32toh(wc->imm_data) == request->source) &&
	       !memcmp(bytes, pool + request->source, request->length);
}

/* Of messages that look alike, it is taken to be the one that has come least often. */
static void see_message(struct model *model, const struct ibv_wc *wc, const uint8_t *buffer)
{
	const struct model *sender = model->peer;
	unsigned int found = MAX_REQUESTS;

	require(!model->is_broken, "a message was received on a broken QP");
	for (unsigned int i = 0; i < sender->sends_posted; i++) {
		if (is_message(model, &sender->program->requests[i], wc, buffer) &&
		    (found == MAX_REQUESTS || model->arrivals[i] < model->arrivals[found]))
			found = i;
	}
	require(found < MAX_REQUESTS, "receive %u holds no message that was sent",
		(unsigned int)wc->wr_id);
	require(!model->arrivals[found]++ ||
			(model->network->duplicate_permille && model->network->max_faults),
		"message %u came twice", found);
	require(found >= model->last_arrival || model->network->max_faults ||
			!sender->program->has_prompt_receiver,
		"message %u came after message %u", found, model->last_arrival);
	model->last_arrival = found;
}

void unreliable_see_receive(struct model *model, unsigned int index, const struct ibv_wc *wc)
{
	const struct program *sender = model->peer->program;
	uint8_t *buffer = model->memory->inbox[index];

	if (wc->status) {
		require((wc->status == IBV_WC_WR_FLUSH_ERR && model->is_broken) ||
				(wc->status == IBV_WC_LOC_LEN_ERR &&
				 sender->requests[index].flaw == FLAW_SHORT_RECEIVE),
			"receive %u has no reason to fail with status %d", index, wc->status);
		model->is_broken = true;
	} else {
		see_message(model, wc, buffer);
	}
	memset(buffer, 0, receive_length(sender, index));
}

static bool is_untroubled(const struct model *model)
{
	return !model->is_broken && !model->has_send_error && model->cm_events[SAW_ESTABLISHED];
}

void unreliable_check_at_rest(const struct model *model)
{
	const struct program *program = model->program;
	const struct model *receiver = model->peer;
	uint8_t arena[MAX_LENGTH];
	unsigned int missing = 0;

	if (!model->network->is_mild || !program->has_prompt_receiver || !is_untroubled(model) ||
	    receiver->is_broken)
		return;
	memcpy(arena, pool + program->arena_source, program->arena_size);
	for (unsigned int i = 0; i < program->request_count; i++) {
		const struct request *request = &program->requests[i];

		if (!is_deliverable(request))
			continue;
		missing += request_takes_receive(request) && !receiver->arrivals[i];
		if (request_is_write(request))
			memcpy(arena + request->target, pool + request->source, request->length);
	}
	require(missing <= MESSAGES_PER_FAULT * model->network->max_faults,
		"%u messages are missing after at most %u faults", missing,
		model->network->max_faults);
	require(model->network->max_faults ||
			!memcmp(receiver->memory->arena, arena, program->arena_size),
		"without a fault, memory does not show every WRITE in order");
}

static bool may_have_written(const struct model *model, uint32_t offset, uint8_t byte)
{
	for (unsigned int i = 0; i < model->sends_posted; i++) {
		const struct request *request = &model->program->requests[i];

		if (request_is_write(request) && request->flaw != FLAW_RKEY &&
		    offset - request->target < request->length &&
		    byte == pool[request->source + offset - request->target])
			return true;
	}
	return false;
}

void unreliable_check_arena(const struct model *model)
{
	const uint8_t *arena = model->peer->memory->arena;

	for (uint32_t i = 0; i < model->program->arena_size; i++)
		require(arena[i] == pool[model->program->arena_source + i] ||
				may_have_written(model, i, arena[i]),
			"no request wrote byte %u of memory", i);
}
