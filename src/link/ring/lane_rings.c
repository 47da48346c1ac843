#include "link/ring/lane_rings.h"

#include <sys/resource.h>

#include "base/log.h"
#include "base/shm.h"

#define SIDES_SIZE (WAY_COUNT * sizeof(struct link))
#define SIDE_MEMORY_SIZE (LINK_FILE_SIZE - LINK_MEMORY_SIZE)

_Static_assert(WAY_COUNT <= 64, "a word has a bit for each way");

static struct way reverse(struct way way)
{
	return (struct way){ way.theirs, way.ours };
}

static struct way way_from_index(uint32_t index)
{
	return (struct way){ index / MAX_LANES % MAX_LANES, index % MAX_LANES };
}

void sides_declare_limit(struct process_view *view)
{
	struct rlimit limit;

	view->lacks_address_space =
		!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY;
}

/* The main link's mapping ends with the start of the sides' memory, which can grow from there. */
static int map_sides(struct link *main_link)
{
	struct link *sides = main_link->may_have_sides ? pages_alloc(SIDES_SIZE) : NULL;
	char *sprout = (char *)main_link->memory + LINK_MEMORY_SIZE;
	void *memory;

	/* After mlockall(), growing it would fill it. */
	sys_call(munlock, sprout, LINK_SPROUT_SIZE);
	memory = sides ? pages_grow(sprout, LINK_SPROUT_SIZE, SIDE_MEMORY_SIZE) : NULL;
	if (!memory) {
		pages_free(sides, SIDES_SIZE);
		return log_fail(-ENOMEM, "no address space for the rings of parallel threads");
	}
	main_link->sides = sides;
	main_link->side_memory = memory;
	return 0;
}

static struct link *add_side(struct links *links, struct link *main_link, struct way way)
{
	struct link *link;

	if (!main_link->sides && map_sides(main_link))
		return NULL;
	link = &main_link->sides[way_index(way)];
	link->main = main_link;
	link->peer = main_link->peer;
	link->host = main_link->host;
	link->view = main_link->view;
	link->way = way;
	link->memory = (char *)main_link->side_memory +
		       (way_index(link_goes_up(links, link) ? way : reverse(way)) - 1) *
			       (size_t)LINK_MEMORY_SIZE;
	link_start(links, link);
	return link;
}

struct link *side_open(struct links *links, struct link *main_link, struct way way)
{
	struct link *link =
		main_link->view->lacks_address_space ? NULL : add_side(links, main_link, way);

	if (link) {
		atomic_fetch_or(&main_link->out.ring->sides, UINT64_C(1) << way_index(way));
		atomic_store(&link->doorbell->mail, 1);
	}
	return link;
}

int sides_accept(struct links *links, struct link *main_link)
{
	uint64_t opened = main_link->may_have_sides ? atomic_load(&main_link->in.ring->sides) : 0;

	for (; opened; opened &= opened - 1) {
		struct way way = reverse(way_from_index((uint32_t)__builtin_ctzll(opened)));

		if (!side_find(main_link, way) && !add_side(links, main_link, way))
			return -ENOMEM;
	}
	return 0;
}

void sides_unmap(struct link *main_link)
{
	pages_free(main_link->side_memory, SIDE_MEMORY_SIZE);
	pages_free(main_link->sides, SIDES_SIZE);
}

struct link *side_next(const struct link *link)
{
	struct link *sides = link->main->sides;

	for (uint32_t index = way_index(link->way) + 1; sides && index < WAY_COUNT; index++) {
		if (sides[index].lane)
			return &sides[index];
	}
	return NULL;
}

bool side_point_back(struct link *link, struct place *last, bool is_for_ack)
{
	const struct link *earlier = side_find(link->main, last->way);
	const struct packet ring_switch = {
		.opcode = OPCODE_RING_SWITCH,
		.dest_qpn = way_index(last->way),
		.psn = last->position,
	};

	if (!earlier || !ring_holds(earlier->out.ring, last->position))
		return true;
	if (!ring_make_room(&link->out, 0, is_for_ack))
		return false;
	ring_next_slot(&link->out)->packet = ring_switch;
	link_note_place(link, last);
	link_commit(link);
	return true;
}

bool side_may_pass(const struct link *link, const struct packet *ring_switch)
{
	const struct link *earlier =
		side_find(link->main, reverse(way_from_index(ring_switch->dest_qpn)));

	/* If that link is not open yet, the mail that opens it is on its way. */
	return earlier && !ring_holds(earlier->in.ring, ring_switch->psn);
}
