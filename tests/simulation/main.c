/*
 * Usage: simulate SCHEDULES
 *
 * Runs that many schedules, with the seeds from $VERBENA_TEST_SEED on, and stops at the first that
 * departs from the model. A single schedule is traced.
 */
#include <inttypes.h>
#include <stdarg.h>

#include "base/number.h"
#include "lib/bare_qp.h"
#include "world.h"

/* A hundred times what the longest schedules take. */
#define MAX_EVENTS 10000000
/* In this many schedules, even the rarest sight comes up dozens of times. */
#define MANY_SCHEDULES 5000

/* NOLINTBEGIN(bugprone-macro-parentheses): @end is a declarator. */
#define for_each_end(end) \
	for (struct end *end = world.machines[ACTIVE].ends; end; (end) = next_end(end))
/* NOLINTEND(bugprone-macro-parentheses) */

struct world world;
static uint64_t seed;

void violation(const char *format, ...)
{
	va_list arguments;

	printf("not ok 1 - ");
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	printf("\n# to trace it: VERBENA_TEST_SEED=%" PRIu64 " make simulate SCHEDULES=1\n", seed);
	exit(EXIT_FAILURE);
}

static struct end *next_end(struct end *end)
{
	if (end->connection + 1 < world.plan.connection_count)
		return end + 1;
	return end->machine->side == ACTIVE ? world.machines[PASSIVE].ends : NULL;
}

static void run_cm_timer(struct event *event)
{
	cm_run_timer(&container_of(event, struct machine, cm_timer)->cm, world.now_ns);
}

static void build_machine(struct machine *machine, enum side side)
{
	machine->side = side;
	machine->port.ca_guid = 0x100 + side;
	machine->address.lid = machine->address.gid.s6_addr[15] = (uint8_t)(1 + side);
	machine->cm_timer.happen = run_cm_timer;
	machine->keys.ids.limit = 1 + MAX_CONNECTIONS;
	bare_qp_add_region(&machine->keys, &machine->pool_region, pool, POOL_SIZE, 0);
	for (unsigned int i = 0; i < MAX_CONNECTIONS; i++) {
		struct end *end = &machine->ends[i];

		end->machine = machine;
		end->connection = i;
		end->program = &world.plan.programs[i][side];
		end->model.memory = &end->memory;
		bare_qp_add_region(&machine->keys, &end->region, &end->memory, sizeof(end->memory),
				   IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
	}
}

static void keep_event_at(struct event *event, uint64_t time_ns)
{
	if (!event->deadline.link || event->deadline.at_ns != time_ns)
		event_at(event, time_ns);
}

static void run_until_at_rest(void)
{
	for (unsigned int count = 0; count < MAX_EVENTS; count++) {
		struct event *event;

		for (enum side side = ACTIVE; side < SIDES; side++) {
			struct machine *machine = &world.machines[side];

			keep_event_at(&machine->cm_timer, cm_deadline_ns(&machine->cm));
			keep_event_at(&machine->arrival, sim_wire_next_ns(&machine->wire));
		}
		if (!world.events.first)
			return;
		world.now_ns = max_u64(world.now_ns, deadlines_next_ns(&world.events));
		event = container_of(world.events.first, struct event, deadline);
		deadline_cancel(&world.events, &event->deadline);
		event->happen(event);
	}
	violation("the schedule never comes to rest");
}

static void run_and_check(void)
{
	run_until_at_rest();
	for_each_end(end) model_check_at_rest(&end->model);
}

static void start_schedule(void)
{
	world.random = hash_u64(seed);
	world.now_ns = START_NS;
	world.faults = 0;
	world.digest = 0;
	plan_draw(&world.plan, &world.random);
	for (enum side side = ACTIVE; side < SIDES; side++) {
		struct machine *machine = &world.machines[side];

		cm_init(&machine->cm, &connection_ops, UINT32_MAX - draw_below(&world.random, 4));
		congestion_init(&machine->path);
		network_open(machine);
	}
	for_each_end(end)
	{
		model_start(&end->model, &world.plan.network, end->program, &other_end(end)->model);
		qp_open(end);
	}
	for_each_end(end) connection_open(end);
}

static void finish_schedule(void)
{
	for_each_end(end)
	{
		model_finish(&end->model);
		bare_qp_free_queues(&end->transport);
	}
	for (enum side side = ACTIVE; side < SIDES; side++) {
		struct machine *machine = &world.machines[side];

		require(list_empty(&machine->cm.conns) && !machine->cm.remote_ids.count &&
				!machine->cm.remote_qpns.count,
			"a connection is left in the manager");
		require(!machine->path.in_flight, "a part of the window is lost");
		cm_destroy(&machine->cm);
	}
}

static void run_schedule(void)
{
	start_schedule();
	run_and_check();
	for_each_end(end)
	{
		if (draw_one_in(&world.random, 2))
			connection_disconnect(end);
	}
	run_and_check();
	for_each_end(end) connection_die(end);
	run_and_check();
	finish_schedule();
}

#define COMPARED_EVERY 8

static void compare_with_general_path(void)
{
	uint64_t digest = world.digest;

	world.shuns_fast_path = true;
	run_schedule();
	world.shuns_fast_path = false;
	require(world.digest == digest, "the fast path has changed what is on the wire");
}

static void report_sights(uint64_t schedules)
{
	static const char *const texts[] = {
#define X(constant, text) text,
		SIGHTS(X)
#undef X
	};

	for (enum sight sight = 0; sight < SIGHT_COUNT; sight++) {
		printf("# %12" PRIu64 " %s\n", world.sights[sight], texts[sight]);
		require(world.sights[sight] || schedules < MANY_SCHEDULES,
			"no schedule had any: %s", texts[sight]);
	}
}

int main(int argc, char **argv)
{
	const char *seed_text = getenv("VERBENA_TEST_SEED");
	uint64_t first = seed_text ? strtoull(seed_text, NULL, 0) : 1;
	uint64_t schedules;

	if (argc != 2 || !parse_number(argv[1], 1, UINT64_MAX, &schedules)) {
		fprintf(stderr,
			"usage: simulate SCHEDULES, where SCHEDULES is a number from 1 up\n");
		return 2;
	}
	printf("1..1\n# seed %" PRIu64 "\n", first);
	world.is_traced = schedules == 1;
	plan_fill_pool();
	for (enum side side = ACTIVE; side < SIDES; side++)
		build_machine(&world.machines[side], side);
	for (seed = first; seed - first < schedules; seed++) {
		run_schedule();
		if (seed % COMPARED_EVERY == 0)
			compare_with_general_path();
	}
	report_sights(schedules);
	printf("ok 1 - %" PRIu64 " schedules agree with the model\n", schedules);
	return EXIT_SUCCESS;
}
