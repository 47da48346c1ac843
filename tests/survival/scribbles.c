/*
 * A peer with a wild pointer writes over the shared memory that it can reach. The test is connected
 * to it and to a bystander, and the connection to the bystander must not notice.
 */
#include "../lib/fabric_mapping.h"
#include "control/client/ring_request.h"
#include "control/shared/status_table.h"
#undef REMOTE_ACCESS /* The harness has its own. */
#include "fabric.h"
#include "link/ring/ring.h"

#define ROUNDS 30
#define LONG_LENGTH (100 * KIB)

struct scene {
	struct endpoint *to_bystander, *to_vandal, *vandal;
	struct peer *agent;
};

/* What the vandal is told. */
struct mischief {
	uint64_t random;
	struct address target; /* Of the connection that it has no part in. */
	pid_t bystander;
};

/* Called in the vandal, which has one writable mapping of each size. */
static void *find_mapping(size_t size)
{
	void *start = fabric_mapping(size);

	assert_non_null(start);
	return start;
}

/* Told by whom its first packet was for. */
static struct ring *outgoing_ring(const struct endpoint *vandal)
{
	struct ring *rings = find_mapping(RINGS_MAPPED_SIZE);

	return &rings[rings[1].slots[0].packet.dest_qpn == vandal->remote.qpn];
}

/* Small numbers and single flipped bits get past more checks than noise does. */
static void scribble(void *memory, size_t size, size_t count, uint64_t *random)
{
	volatile uint32_t *words = memory;

	while (count--) {
		size_t i = random_next(random) % (size / sizeof(*words));
		uint32_t noise = (uint32_t)random_next(random);
		const uint32_t values[] = { noise, noise % 600, 0, UINT32_MAX,
					    words[i] ^ 1U << noise % 32 };

		words[i] = values[random_next(random) % ARRAY_SIZE(values)];
	}
}

static void scribble_over_rings(struct endpoint *e, void *argument)
{
	struct mischief *mischief = argument;
	struct ring *rings = find_mapping(RINGS_MAPPED_SIZE);

	for (int i = 0; i < 2; i++) {
		scribble(&rings[i], offsetof(struct ring, slots), 20, &mischief->random);
		scribble(rings[i].slots, sizeof(rings[i].slots), 20000, &mischief->random);
		/* Every slot looks full, whatever the reader's position in its first laps. */
		for (uint32_t slot = 0; slot < RING_SLOTS; slot++)
			rings[i].slots[slot].stamp = slot + 1;
	}
}

static struct packet plausible_packet(const struct address *to, uint32_t psn, uint64_t *random)
{
	return (struct packet){
		.opcode = SERVICE_RC | random_next(random) % OP_COUNT,
		.flags = PACKET_WANTS_ACK,
		.pkey = DEFAULT_PKEY,
		.dest_qpn = to->qpn,
		.psn = psn,
		.length = 8,
		.dlid = to->lid,
		.mtu_shift = 12,
		.rkey = to->rkey,
		.dma_length = 8,
		.va = to->addr,
	};
}

static void forge_packets(struct endpoint *e, void *argument)
{
	struct mischief *mischief = argument;
	struct ring *ring = outgoing_ring(e);
	uint32_t position = ring->consumed_slots;

	for (uint32_t i = 0; i < RING_WINDOW; i++) {
		struct ring_slot *slot = &ring->slots[position % RING_SLOTS];

		slot->packet = plausible_packet(i % 2 ? &mischief->target : &e->remote,
						e->self.psn + i / 2 % 4, &mischief->random);
		scribble(&slot->offset, sizeof(*slot) - sizeof(slot->stamp), i % 8,
			 &mischief->random);
		slot->stamp = ++position;
	}
}

/* The word that names its thread is left to lie_about_its_thread(): noise would name a stranger. */
static void scribble_over_view(struct endpoint *e, void *argument)
{
	struct mischief *mischief = argument;
	struct process_view *view = find_mapping(sizeof(struct process_memory));

	scribble(&view->key_secret, offsetof(struct process_view, qps), 100, &mischief->random);
	scribble(view->qps, 64, 4, &mischief->random);
	scribble(view->keys, 256, 8, &mischief->random);
}

static void scribble_over_status_table(struct endpoint *e, void *argument)
{
	struct mischief *mischief = argument;
	struct status_table *stats =
		&((struct process_memory *)find_mapping(sizeof(struct process_memory)))->stats;

	scribble(&stats->extent, sizeof(stats->extent), 2, &mischief->random);
	scribble(stats->qps, 4 * sizeof(stats->qps[0]), 100, &mischief->random);
	scribble(stats->cqs, 4 * sizeof(stats->cqs[0]), 100, &mischief->random);
	scribble(stats->srqs, sizeof(stats->srqs[0]), 10, &mischief->random);
}

static void show_status(struct peer *test, void *option)
{
	unsetenv("LD_PRELOAD");
	execlp("sh", "sh", "-c", "exec \"$VERBENA\" status $1 >/dev/null", "sh", option, NULL);
	fail();
}

/* The bystander is a fork of the same test, so the vandal's addresses may well be valid there. */
static void lie_about_its_thread(struct endpoint *e, void *argument)
{
	const struct mischief *mischief = argument;
	struct process_view *view = find_mapping(sizeof(struct process_memory));

	view->life = (uint32_t)mischief->bystander;
	for (size_t i = 0; i < 16; i++)
		view->keys[i].address = mischief->target.addr;
}

static void claim_to_copy_for_ever(struct endpoint *e, void *unused)
{
	struct direct_intent *intent = &outgoing_ring(e)->intent;

	intent->thread = gettid();
	intent->sequence = 1;
	peer_meet(&peer_parent);
	for (;;)
		cpu_relax();
}

static void wipe_doorbells_for_ever(struct endpoint *e, void *unused)
{
	struct doorbells *doorbells = find_mapping(sizeof(struct doorbells));

	peer_meet(&peer_parent);
	for (;;) {
		memset(doorbells, 0, 64 * sizeof(struct doorbell));
		atomic_signal_fence(memory_order_seq_cst);
	}
}

static void add_vandal(struct scene *scene)
{
	scene->to_vandal = warm_up(open_pair(.timeout = 8, .retry_cnt = 1, .rnr_retry = 0));
	scene->vandal = scene->to_vandal->other;
}

static struct scene set_scene(void)
{
	struct scene scene = { .agent = start_agent() };

	scene.to_bystander = open_pair();
	add_vandal(&scene);
	return scene;
}

static void remove_vandal(struct scene *scene)
{
	peer_kill(scene->vandal->peer);
	close_endpoint(scene->vandal);
	close_endpoint(scene->to_vandal);
}

static void assert_unharmed(struct scene *scene)
{
	struct endpoint *a = scene->to_bystander;

	assert_zeros(a->buf, a->config.size);
	assert_zeros(a->other->buf, a->config.size);
	assert_quiet(a);
	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
	assert_fabric_works();
	close_all_endpoints();
	stop_agent(scene->agent);
}

/* These may fail or never complete, and only must not take the process with them. */
static void use_spoilt_connection(struct endpoint *e)
{
	struct ibv_wc wc;

	try_recv(e, .length = LONG_LENGTH);
	try_send(e, IBV_WR_RDMA_WRITE, .length = LONG_LENGTH);
	ibv_poll_cq(e->send_cq, 1, &wc);
	try_send(e, IBV_WR_RDMA_READ, .length = LONG_LENGTH);
	for (int i = 0; i < 100; i++)
		ibv_poll_cq(e->send_cq, 1, &wc);
	register_extra(e, 0, KIB, FULL_ACCESS);
	deregister_extra(e);
}

static void garbage_harms_only_its_own_connection(void **state)
{
	struct scene scene = set_scene();
	struct mischief mischief = { harness_options.seed, scene.to_bystander->self, 0 };

	for (int round = 0; round < ROUNDS; round++) {
		run_in(scene.vandal, *(endpoint_function **)*state, &mischief, sizeof(mischief));
		use_spoilt_connection(scene.to_vandal);
		remove_vandal(&scene);
		add_vandal(&scene);
	}
	assert_unharmed(&scene);
}

static void status_survives_a_spoilt_status_table(void **state)
{
	struct scene scene = set_scene();
	struct mischief mischief = { .random = harness_options.seed };

	for (int round = 0; round < ROUNDS / 3; round++) {
		run_in(scene.vandal, scribble_over_status_table, &mischief, sizeof(mischief));
		peer_join(peer_start(show_status, (void *)(round % 2 ? "--json" : "")));
	}
	remove_vandal(&scene);
	assert_unharmed(&scene);
}

static void a_direct_copy_goes_to_no_other_process(void **state)
{
	struct scene scene = set_scene();
	const struct endpoint *bystander = scene.to_bystander->other;
	struct mischief mischief = { 0, bystander->self, bystander->peer->pid };

	run_in(scene.vandal, lie_about_its_thread, &mischief, sizeof(mischief));
	pattern_fill(scene.to_vandal->buf, KIB, 1);
	for (int i = 0; i < 5; i++) {
		sleep_ms(5); /* Only a peer that is asleep gets a direct copy. */
		complete_send(scene.to_vandal, IBV_WR_RDMA_WRITE, .length = KIB);
	}
	remove_vandal(&scene);
	assert_unharmed(&scene);
}

static void a_copy_that_never_ends_does_not_hold_up_deregistration(void **state)
{
	struct scene scene = set_scene();

	start_in(scene.vandal, claim_to_copy_for_ever, NULL, 0);
	peer_meet(scene.vandal->peer);
	for (int i = 0; i < 1000; i++) {
		register_extra(scene.to_bystander, 0, KIB, FULL_ACCESS);
		deregister_extra(scene.to_bystander);
	}
	remove_vandal(&scene);
	assert_unharmed(&scene);
}

/* The receiver of a datagram hears of its new link from the agent alone. */
static void wiped_doorbells_lose_no_wakeup(void **state)
{
	struct scene scene = set_scene();
	struct endpoint *receiver = open_peer(.type = IBV_QPT_UD);

	advance_qp(receiver, IBV_QPS_RTR);
	start_in(scene.vandal, wipe_doorbells_for_ever, NULL, 0);
	peer_meet(scene.vandal->peer);
	for (int i = 0; i < 10; i++) {
		struct endpoint *sender = open_peer(.type = IBV_QPT_UD);

		introduce(sender, receiver);
		advance_qp(sender, IBV_QPS_RTS);
		assert_delivers(sender, receiver);
		close_endpoint(sender);
	}
	remove_vandal(&scene);
	assert_unharmed(&scene);
}

#define GARBAGE(function)                                           \
	CASE_WITH(garbage_harms_only_its_own_connection, #function, \
		  &(endpoint_function *){ function })

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		GARBAGE(scribble_over_rings),
		GARBAGE(forge_packets),
		GARBAGE(scribble_over_view),
		CASE(status_survives_a_spoilt_status_table),
		CASE(a_direct_copy_goes_to_no_other_process),
		CASE(a_copy_that_never_ends_does_not_hold_up_deregistration),
		CASE(wiped_doorbells_lose_no_wakeup),
	};

	return RUN_CASES(cases, argc, argv);
}
