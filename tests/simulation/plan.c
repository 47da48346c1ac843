#include "plan.h"

#include <limits.h>

#define MILD_FAULTS 3

uint8_t pool[POOL_SIZE];

void plan_fill_pool(void)
{
	uint64_t random = 0;

	for (size_t i = 0; i < POOL_SIZE; i++)
		pool[i] = (uint8_t)(1 + draw_below(&random, 255));
}

static unsigned int draw_permille(uint64_t *random)
{
	return draw_one_in(random, 4) ? 0 : draw_below(random, 400 >> draw_below(random, 5));
}

static void draw_network(struct network *network, uint64_t *random)
{
	*network = (struct network){ .max_faults = UINT_MAX };
	network->is_paced = draw_one_in(random, 2);
	network->mtu = draw_one_in(random, 4) ? IBV_MTU_512 : IBV_MTU_256;
	network->max_payload = 128U << network->mtu;
	if (!network->is_paced)
		network->max_payload <<= draw_below(random, 3);
	network->room = 2 + draw_below(random, 62);
	network->latency_ns = 1 + draw_duration(random, 20 * NS_PER_US);
	network->drop_permille = draw_permille(random);
	network->duplicate_permille = draw_permille(random);
	network->delay_permille = draw_permille(random);
	network->is_mild = draw_one_in(random, 2);
	network->cm_retries = network->is_mild ? 15 : (uint8_t)draw_below(random, 16);
	if (network->is_mild) {
		network->max_faults = draw_below(random, MILD_FAULTS + 1);
	} else if (draw_one_in(random, 4)) {
		network->outage_start_ns = draw_duration(random, 10 * NS_PER_MS);
		network->outage_end_ns = network->outage_start_ns + draw_duration(random, NS_PER_S);
		if (draw_one_in(random, 4))
			network->outage_end_ns = NEVER;
	}
}

static uint32_t draw_length(uint64_t *random, uint32_t limit)
{
	/* Half are at the edge of a packet. */
	uint32_t edge = 256 * draw_below(random, limit / 256 + 1) + draw_below(random, 3);

	return draw_one_in(random, 2) ? min_u32(edge - !!edge, limit) : draw_below(random, limit);
}

static void draw_request(struct request *request, const struct program *program, uint64_t *random)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ,
		IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_CMP_AND_SWP,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	/* How many of those each type has. */
	static const uint8_t counts[] = { [IBV_QPT_RC] = 8, [IBV_QPT_UC] = 4, [IBV_QPT_UD] = 2 };
	const uint32_t arena_size = program->arena_size;

	*request = (struct request){ .opcode = opcodes[draw_below(random, counts[program->type])] };
	if (request_is_atomic(request)) {
		request->length = request->split = sizeof(uint64_t);
		request->target = sizeof(uint64_t) * draw_below(random, 2);
		request->compares_equal = draw_one_in(random, 2);
	} else {
		request->length = draw_length(random, arena_size);
		request->split = draw_below(random, request->length + 1);
		request->target = draw_below(random, arena_size - request->length + 1);
	}
	request->source = draw_below(random, POOL_SIZE - MAX_LENGTH);
	request->is_signaled = !draw_one_in(random, 3);
	request->pause_ns = draw_one_in(random, 4) ? draw_duration(random, NS_PER_MS) : 0;
	request->receive_pause_ns =
		draw_one_in(random, 6) ? draw_duration(random, 4 * NS_PER_MS) : 0;
}

/* A READ may be executed again, so what changes its bytes has to wait behind a fence. */
static void add_fences(struct program *program)
{
	uint32_t start = UINT32_MAX, end = 0;

	for (unsigned int i = 0; i < program->request_count; i++) {
		struct request *request = &program->requests[i];

		if (request->opcode == IBV_WR_RDMA_READ) {
			start = min_u32(start, request->target);
			end = max_u32(end, request->target + request->length);
		} else if (!request_is_send(request) && request->target < end &&
			   request->target + request->length > start) {
			request->is_fenced = true;
			start = UINT32_MAX;
			end = 0;
		}
	}
}

static void add_flaw(struct request *request, enum ibv_qp_type type, uint64_t *random)
{
	if (!request->length)
		return;
	if (!request_has_result(request) && draw_one_in(random, 3))
		request->flaw = FLAW_LKEY;
	else if (type == IBV_QPT_UD && draw_one_in(random, 2))
		request->flaw = FLAW_RKEY;
	else
		request->flaw = request_is_send(request) ? FLAW_SHORT_RECEIVE : FLAW_RKEY;
}

static void draw_requests(struct program *program, enum ibv_mtu mtu, uint64_t *random)
{
	program->arena_size = draw_one_in(random, 16) ? MAX_LENGTH : 16 + draw_below(random, 1200);
	if (program->type == IBV_QPT_UD)
		program->arena_size = 128U << mtu;
	program->arena_source = draw_below(random, POOL_SIZE - MAX_LENGTH);
	program->request_count = draw_below(random, (MAX_REQUESTS >> draw_below(random, 3)) + 1);
	for (unsigned int i = 0; i < program->request_count; i++)
		draw_request(&program->requests[i], program, random);
	if (!program->request_count)
		return;
	program->requests[program->request_count - 1].is_signaled = true;
	add_fences(program);
	if (draw_one_in(random, 12))
		add_flaw(&program->requests[draw_below(random, program->request_count)],
			 program->type, random);
}

static void draw_program(struct program *program, const struct network *network, uint64_t *random)
{
	const bool is_mild = network->is_mild;

	draw_requests(program, network->mtu, random);
	program->has_prompt_receiver = program->type != IBV_QPT_RC && !draw_one_in(random, 4);
	/* Half of the connections see their PSNs wrap. */
	program->psn = 0xffffff - draw_below(random, draw_one_in(random, 2) ? 32 : 0xffffff);
	program->depth = (uint8_t)(1 + draw_below(random, 16 >> draw_below(random, 4)));
	program->timeout = (uint8_t)(is_mild ? 12 : 4 + draw_below(random, 10));
	program->retry_count = (uint8_t)(is_mild ? 7 : draw_below(random, 8));
	program->rnr_retry = (uint8_t)(draw_one_in(random, 6) ? draw_below(random, 7) : 7);
	program->rnr_timer = (uint8_t)(10 + draw_below(random, 7));
	program->think_ns = draw_one_in(random, 4) ? draw_duration(random, 40 * NS_PER_MS) : 0;
	program->mishap = draw_one_in(random, 4) ? draw_below(random, MISHAP_COUNT) : MISHAP_NONE;
	program->mishap_ns = draw_duration(random, 10 * NS_PER_MS);
}

void plan_draw(struct plan *plan, uint64_t *random)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC,
						  IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	draw_network(&plan->network, random);
	plan->connection_count = draw_one_in(random, 4) ? MAX_CONNECTIONS : 1;
	for (unsigned int i = 0; i < plan->connection_count; i++) {
		enum ibv_qp_type type = types[draw_below(random, ARRAY_SIZE(types))];

		for (enum side side = ACTIVE; side < SIDES; side++) {
			plan->programs[i][side].type = type;
			draw_program(&plan->programs[i][side], &plan->network, random);
		}
	}
}
