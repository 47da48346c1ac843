#include "model.h"

#include <endian.h>
#include <string.h>

static bool is_reliable(const struct model *model)
{
	return model->program->type == IBV_QPT_RC;
}

static uint64_t word_at(const uint8_t *bytes)
{
	uint64_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

static void execute(const struct request *request, uint8_t *arena)
{
	uint8_t *target = arena + request->target;
	uint64_t word = request->source;

	if (request_is_write(request))
		memcpy(target, pool + request->source, request->length);
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word += word_at(target);
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || request->compares_equal)
		memcpy(target, &word, sizeof(word));
}

void model_start(struct model *model, const struct network *network, const struct program *program,
		 struct model *peer)
{
	const uint8_t *first_content = pool + program->arena_source;
	struct memory *memory = model->memory;

	memset(model, 0, offsetof(struct model, shadow));
	model->network = network;
	model->program = program;
	model->memory = memory;
	model->peer = peer;
	memcpy(model->shadow, first_content, program->arena_size);
	for (unsigned int i = 0; i < program->request_count; i++) {
		const struct request *request = &program->requests[i];

		if (request_has_result(request))
			memcpy(model->results[i], model->shadow + request->target, request->length);
		execute(request, model->shadow);
	}
	memcpy(model->shadow, first_content, program->arena_size);
	memcpy(peer->memory->arena, first_content, program->arena_size);
}

uint64_t model_compare_operand(const struct model *model, unsigned int index)
{
	return word_at(model->results[index]) + !model->program->requests[index].compares_equal;
}

void model_see_cm_event(struct model *model, enum connection_event event)
{
	const struct model *peer = model->peer;

	require(!model->cm_events[SAW_END], "CM event %d came after the end", event);
	require(!model->cm_events[event]++, "CM event %d came twice", event);
	if (event == SAW_REPLY)
		require(peer->cm_events[SAW_REQUEST], "a reply came to a request that nobody got");
	if (event == SAW_ESTABLISHED)
		require(model->cm_events[SAW_REPLY] || peer->cm_events[SAW_ESTABLISHED],
			"a connection is established at its passive end first");
	if (event == SAW_END)
		require(model->has_left || peer->has_left || !model->network->is_mild,
			"a connection has ended by itself");
}

/* The program has the buffer back. It clears it, so that a later write to it shows. */
static void take_buffer(uint8_t *buffer, const uint8_t *expected, uint32_t length, const char *what,
			unsigned int index)
{
	require(!expected || !memcmp(buffer, expected, length), "%s %u has the wrong bytes", what,
		index);
	memset(buffer, 0, length);
}

static void see_success(struct model *model)
{
	unsigned int index = model->sends_done++;
	const struct request *request = &model->program->requests[index];

	require(!request->flaw, "request %u succeeded in spite of its flaw", index);
	require(model->sends_succeeded++ == index, "request %u succeeded after a failure", index);
	require(!request_takes_receive(request) || model->executed > index,
		"request %u succeeded, but was not received", index);
	if (request_has_result(request))
		take_buffer(model->memory->results[index], model->results[index], request->length,
			    "the result of request", index);
}

static bool may_fail_with(const struct model *model, const struct request *request,
			  enum ibv_wc_status status)
{
	if (model->is_broken)
		return status == IBV_WC_WR_FLUSH_ERR;
	switch (status) {
	case IBV_WC_LOC_PROT_ERR:
		return request->flaw == FLAW_LKEY;
	case IBV_WC_REM_ACCESS_ERR:
		return request->flaw == FLAW_RKEY;
	case IBV_WC_REM_INV_REQ_ERR:
		return request->flaw == FLAW_SHORT_RECEIVE;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return request_takes_receive(request) && model->program->rnr_retry < 7;
	case IBV_WC_RETRY_EXC_ERR:
		return !model->network->is_mild || model->peer->is_broken;
	default:
		return false;
	}
}

void model_see_send(struct model *model, const struct ibv_wc *wc)
{
	const struct request *requests = model->program->requests;
	unsigned int index = (unsigned int)wc->wr_id;

	require(index >= model->sends_done && index < model->sends_posted,
		"request %u completed twice, or was never posted", index);
	if (!is_reliable(model)) {
		unreliable_see_send(model, wc);
		return;
	}
	while (model->sends_done < index) {
		require(!requests[model->sends_done].is_signaled, "request %u was passed over",
			model->sends_done);
		see_success(model);
	}
	if (!wc->status) {
		require(requests[index].is_signaled, "request %u was not signaled", index);
		require(!model->is_broken, "request %u succeeded on a broken QP", index);
		see_success(model);
		return;
	}
	require(may_fail_with(model, &requests[index], wc->status),
		"request %u has no reason to fail with status %d", index, wc->status);
	take_buffer(model->memory->results[index], NULL, requests[index].length, NULL, index);
	model->sends_done++;
	model->is_broken = true;
}

static unsigned int next_message(const struct program *program, unsigned int index)
{
	while (index < program->request_count && !request_takes_receive(&program->requests[index]))
		index++;
	return index;
}

static void execute_until(struct model *sender, unsigned int end)
{
	for (; sender->executed < end; sender->executed++) {
		const struct request *request = &sender->program->requests[sender->executed];

		require(sender->executed < sender->sends_posted && !request->flaw,
			"request %u was executed, though it is flawed or not posted",
			sender->executed);
		execute(request, sender->shadow);
	}
}

static void see_message(struct model *model, unsigned int index, const struct ibv_wc *wc)
{
	struct model *sender = model->peer;
	const struct request *request = &sender->program->requests[index];
	bool has_immediate = request->opcode != IBV_WR_SEND;

	require(!model->is_broken, "message %u was received on a broken QP", index);
	require(wc->byte_len == request->length &&
			(wc->opcode == IBV_WC_RECV) == request_is_send(request) &&
			!!(wc->wc_flags & IBV_WC_WITH_IMM) == has_immediate &&
			(!has_immediate || be32toh(wc->imm_data) == request->source),
		"the completion of receive %u describes another message", index);
	if (request_is_send(request))
		take_buffer(model->memory->inbox[index], pool + request->source, request->length,
			    "message", index);
	execute_until(sender, index + 1);
	require(!memcmp(model->memory->arena, sender->shadow, sender->program->arena_size),
		"at message %u, memory does not show exactly the requests before it", index);
}

void model_see_receive(struct model *model, const struct ibv_wc *wc)
{
	unsigned int index = next_message(model->peer->program, model->receives_done);
	const struct request *request = &model->peer->program->requests[index];

	require(wc->wr_id == index && index < model->receives_posted,
		"receive %u completed out of turn", (unsigned int)wc->wr_id);
	model->receives_done = index + 1;
	if (!is_reliable(model)) {
		unreliable_see_receive(model, index, wc);
		return;
	}
	if (!wc->status) {
		see_message(model, index, wc);
		return;
	}
	require((wc->status == IBV_WC_WR_FLUSH_ERR && model->is_broken) ||
			(wc->status == IBV_WC_LOC_LEN_ERR && request->flaw == FLAW_SHORT_RECEIVE) ||
			(wc->status == IBV_WC_LOC_ACCESS_ERR && request->flaw == FLAW_RKEY),
		"receive %u has no reason to fail with status %d", index, wc->status);
	take_buffer(model->memory->inbox[index], NULL, request->length, NULL, index);
	model->is_broken = true;
}

void model_see_event(struct model *model, enum ibv_event_type event)
{
	const struct model *sender = model->peer;
	bool has_bad_key = false;

	for (unsigned int i = 0; i < sender->sends_posted; i++)
		has_bad_key |= sender->program->requests[i].flaw == FLAW_RKEY;
	require(event == IBV_EVENT_QP_ACCESS_ERR && has_bad_key && is_reliable(model),
		"event %d has no reason", event);
	model->is_broken = true;
}

void model_check_at_rest(const struct model *model)
{
	const struct program *program = model->program;

	/* Only a signaled request says anything of those before it. */
	for (unsigned int i = model->sends_done; i < model->sends_posted; i++)
		require(!program->requests[i].is_signaled, "request %u hangs", i);
	if (!is_reliable(model))
		unreliable_check_at_rest(model);
	if (model->has_left || model->cm_events[SAW_END])
		return;
	require(model->cm_events[SAW_ESTABLISHED] || !model->cm_events[SAW_REQUEST],
		"an accepted connection hangs");
	require(model->cm_events[SAW_REQUEST] || model->cm_events[SAW_ESTABLISHED] ||
			model->peer->cm_events[SAW_END] || model->peer->has_left ||
			!model->peer->cm_events[SAW_REQUEST],
		"a connection request hangs");
	if (!model->network->is_mild)
		return;
	require(model->cm_events[SAW_ESTABLISHED] || model->peer->has_left,
		"a connection was never made");
	/* Before that, a peer takes its leave with a REJ, which is not sent again if it is lost. */
	if (model->peer->cm_events[SAW_ESTABLISHED] || !model->network->max_faults)
		require(!model->cm_events[SAW_ESTABLISHED] || !model->peer->has_left,
			"the end of a connection was never reported");
}

/* Whether the arena differs from the shadow only by a first part of the next request. */
static bool shows_part_of_next(const struct model *model)
{
	const struct request *request = &model->program->requests[model->executed];
	const uint8_t *arena = model->peer->memory->arena;
	uint32_t start = 0, end = 0;

	if (model->executed < model->sends_posted && request_is_write(request) &&
	    request->flaw != FLAW_RKEY) {
		start = end = request->target;
		while (end < start + request->length &&
		       arena[end] == pool[request->source + end - start])
			end++;
	}
	return !memcmp(arena, model->shadow, start) &&
	       !memcmp(arena + end, model->shadow + end, model->program->arena_size - end);
}

/* The peer has executed every request that succeeded, and perhaps some more, each of them once. */
static void check_arena(struct model *model)
{
	const struct request *requests = model->program->requests;

	execute_until(model, model->sends_succeeded);
	for (;;) {
		unsigned int next = model->executed;

		if (shows_part_of_next(model))
			return;
		require(next < model->sends_posted && !request_takes_receive(&requests[next]) &&
				!requests[next].flaw,
			"memory shows no run of requests from the first on");
		execute_until(model, next + 1);
	}
}

static void check_buffers(const struct program *program, uint8_t buffers[][SLOT_SIZE])
{
	static const uint8_t zeroes[SLOT_SIZE];

	for (unsigned int i = 0; i < program->request_count; i++)
		require(!memcmp(buffers[i], zeroes,
				max_u32(program->requests[i].length, receive_length(program, i)) +
					1),
			"buffer %u was written after its completion, or past its end", i);
}

void model_finish(struct model *model)
{
	const struct program *peers = model->peer->program;

	/* What is left was not signaled, and had succeeded when the QP was flushed. */
	while (model->sends_done < model->sends_posted) {
		require(!model->program->requests[model->sends_done].is_signaled,
			"request %u was neither completed nor flushed", model->sends_done);
		if (is_reliable(model))
			see_success(model);
		else
			model->sends_done++;
	}
	require(next_message(peers, model->receives_done) >= model->receives_posted,
		"a receive was neither completed nor flushed");
	if (is_reliable(model))
		check_arena(model);
	else
		unreliable_check_arena(model);
	check_buffers(model->program, model->memory->results);
	check_buffers(peers, model->memory->inbox);
}
