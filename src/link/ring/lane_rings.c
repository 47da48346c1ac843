#include "link/ring/lane_rings.h"

#include <sys/resource.h>

#include "base/log.h"
#include "base/shm.h"

#define SIDES_SIZE (ENDS_COUNT * sizeof(struct ring_pair))

_Static_assert(ENDS_COUNT <= 64, "a word has a bit for each way");

static struct ends reverse(struct ends ends)
{
	return (struct ends){ ends.theirs, ends.ours };
}

static struct ends ends_from_index(uint32_t index)
{
	return (struct ends){ index / MAX_LANES % MAX_LANES, index % MAX_LANES };
}

void sides_declare_limit(struct process_view *view)
{
	struct rlimit limit;

	view->lacks_address_space =
		!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY;
}

/* The main pair's mapping ends with the start of the sides' memory, which can grow from there. */
int sides_map(const struct rings *rings, struct ring_pair *main_pair)
{
	/* A process never waits long for itself, and so needs no overflow. */
	size_t size = (pair_is_loopback(rings, main_pair) ? LINK_LANES_SIZE : LINK_FILE_SIZE) -
		      LINK_MEMORY_SIZE;
	char *tail = (char *)main_pair->memory + LINK_MEMORY_SIZE;
	struct ring_pair *sides;
	void *memory;

	if (main_pair->sides)
		return 0;
	sides = main_pair->may_have_sides ? pages_alloc(SIDES_SIZE) : NULL;
	/* After mlockall(), growing it would fill it. */
	sys_call(munlock, tail, LINK_TAIL_SIZE);
	memory = sides ? pages_grow(tail, LINK_TAIL_SIZE, size) : NULL;
	if (!memory) {
		pages_free(sides, SIDES_SIZE);
		return log_fail(-ENOMEM, "no address space for more rings to a process");
	}
	main_pair->sides = sides;
	main_pair->side_memory = memory;
	main_pair->side_memory_size = size;
	return 0;
}

static struct ring_pair *add_side(struct rings *rings, struct ring_pair *main_pair,
				  struct ends ends)
{
	struct ring_pair *pair;

	if (sides_map(rings, main_pair))
		return NULL;
	pair = &main_pair->sides[ends_index(ends)];
	pair->main = main_pair;
	pair->peer = main_pair->peer;
	pair->host = main_pair->host;
	pair->view = main_pair->view;
	pair->ends = ends;
	pair->memory = (char *)main_pair->side_memory +
		       (ends_index(pair_goes_up(rings, pair) ? ends : reverse(ends)) - 1) *
			       (size_t)LINK_MEMORY_SIZE;
	pair_start(rings, pair);
	return pair;
}

struct ring_pair *side_open(struct rings *rings, struct ring_pair *main_pair, struct ends ends)
{
	struct ring_pair *pair =
		main_pair->view->lacks_address_space ? NULL : add_side(rings, main_pair, ends);

	if (pair) {
		atomic_fetch_or(&main_pair->out.ring->sides, UINT64_C(1) << ends_index(ends));
		atomic_store(&pair->doorbell->has_notice, 1);
	}
	return pair;
}

int sides_accept(struct rings *rings, struct ring_pair *main_pair)
{
	uint64_t opened = main_pair->may_have_sides ? atomic_load(&main_pair->in.ring->sides) : 0;

	for (; opened; opened &= opened - 1) {
		struct ends ends = reverse(ends_from_index((uint32_t)__builtin_ctzll(opened)));

		if (!side_find(main_pair, ends) && !add_side(rings, main_pair, ends))
			return -ENOMEM;
	}
	return 0;
}

void sides_unmap(struct ring_pair *main_pair)
{
	pages_free(main_pair->side_memory, main_pair->side_memory_size);
	pages_free(main_pair->sides, SIDES_SIZE);
}

struct ring_pair *side_next(const struct ring_pair *pair)
{
	struct ring_pair *sides = pair->main->sides;

	for (uint32_t index = ends_index(pair->ends) + 1; sides && index < ENDS_COUNT; index++) {
		if (sides[index].lane)
			return &sides[index];
	}
	return NULL;
}

bool side_point_back(struct ring_pair *pair, struct place *last, bool is_for_ack)
{
	const struct ring_pair *earlier = side_find(pair->main, last->ends);
	const struct packet ring_switch = {
		.opcode = OPCODE_RING_SWITCH,
		.dest_qpn = ends_index(last->ends),
		.psn = last->position,
	};

	if (!earlier || !ring_holds(earlier->out.ring, last->position))
		return true;
	if (!ring_make_room(&pair->out, 0, is_for_ack))
		return false;
	ring_next_slot(&pair->out)->packet = ring_switch;
	pair_commit(pair);
	pair_note_place(pair, last);
	return true;
}

bool side_may_pass(const struct ring_pair *pair, const struct packet *ring_switch)
{
	const struct ring_pair *earlier =
		side_find(pair->main, reverse(ends_from_index(ring_switch->dest_qpn)));

	/* If that pair is not open yet, the notice that opens it is on its way. */
	return earlier && !ring_holds(earlier->in.ring, ring_switch->psn);
}
