/* The window follows TCP's (RFC 5681), and the probes follow its tail loss probe (RFC 8985). */
#include "base/clock.h"
#include "transport/internal.h"

#define MIN_WINDOW 4
#define FIRST_WINDOW 16
#define MAX_WINDOW 1024

/* Past this size the window grows only while packets do not queue for long. */
#define AMPLE_WINDOW 128
#define LONG_QUEUE_NS (250 * NS_PER_US)

#define PSNS_PER_ACK_REQUEST 8

#define FIRST_PROBE_NS (4 * NS_PER_MS)
#define MIN_PROBE_NS (400 * NS_PER_US)
#define MAX_PROBE_NS (250 * NS_PER_MS)
#define MAX_PROBE_DOUBLINGS 10

void congestion_init(struct congestion *path)
{
	*path = (struct congestion){
		.window = FIRST_WINDOW,
		.threshold = MAX_WINDOW,
		.least_round_trip_ns = NEVER,
	};
	list_init(&path->waiting);
}

struct transport *congestion_next(struct congestion *path)
{
	struct pacer *pacer = list_first(&path->waiting, struct pacer, turn);

	if (!pacer || path->in_flight >= path->window)
		return NULL;
	list_remove(&pacer->turn);
	pacer->has_turn = true;
	return container_of(pacer, struct transport, pacer);
}

void pacer_set_path(struct transport *transport, struct congestion *path)
{
	struct pacer *pacer = &transport->pacer;

	if (pacer->path) {
		pacer->path->in_flight -= pacer->in_flight;
		list_remove(&pacer->turn);
	}
	*pacer = (struct pacer){ .path = path };
	list_init(&pacer->turn);
}

void pacer_recount(struct transport *transport)
{
	struct pacer *pacer = &transport->pacer;
	uint32_t in_flight =
		psn_distance(transport->requester.unacked_psn, transport->requester.next_psn);

	pacer->path->in_flight += in_flight - pacer->in_flight;
	pacer->in_flight = in_flight;
}

/* A peer that has not answered two probes gets one packet at a time, and holds up nobody. */
static bool is_in_doubt(const struct pacer *pacer)
{
	return pacer->probes > 1;
}

bool pacer_admits(struct transport *transport)
{
	struct pacer *pacer = &transport->pacer;
	struct congestion *path = pacer->path;

	if (pacer->has_pass)
		return true;
	if (is_in_doubt(pacer))
		return false;
	if (path->in_flight < path->window && (pacer->has_turn || list_empty(&path->waiting)))
		return true;
	if (!list_linked(&pacer->turn))
		list_append(&path->waiting, &pacer->turn);
	return false;
}

bool pacer_wants_ack(const struct transport *transport)
{
	const struct pacer *pacer = &transport->pacer;

	return pacer->has_pass || pacer->path->in_flight + 1 >= pacer->path->window ||
	       transport->requester.next_psn % PSNS_PER_ACK_REQUEST == 0;
}

static bool window_is_useful(const struct congestion *path)
{
	if (path->in_flight < path->window / 2 || path->window >= MAX_WINDOW)
		return false;
	return path->window < AMPLE_WINDOW ||
	       path->round_trip_ns < path->least_round_trip_ns + LONG_QUEUE_NS;
}

static void grow(struct congestion *path, uint32_t count)
{
	path->before_cut -= min_u32(path->before_cut, count);
	if (!window_is_useful(path))
		return;
	if (path->window < path->threshold) {
		path->window = min_u32(path->window + count, path->threshold);
	} else if ((path->growth += count) >= path->window) {
		path->growth = 0;
		path->window++;
	}
}

void pacer_note_answer(struct transport *transport, uint32_t acknowledged)
{
	transport->pacer.probes = 0;
	transport->pacer.probe_ns = 0;
	grow(transport->pacer.path, acknowledged);
	pacer_recount(transport);
}

void pacer_note_loss(struct transport *transport)
{
	struct pacer *pacer = &transport->pacer;
	struct congestion *path = pacer->path;

	/* A dead peer says nothing about the way to others. */
	if (!path->before_cut && (!is_in_doubt(pacer) || path->in_flight == pacer->in_flight)) {
		path->threshold = path->window = max_u32(path->window / 2, MIN_WINDOW);
		path->before_cut = path->window;
	}
	pacer->has_pass = true;
	pacer->timed_since_ns = 0;
}

static uint64_t patience_ns(const struct congestion *path)
{
	if (!path->round_trip_ns)
		return FIRST_PROBE_NS;
	return max_u64(2 * path->round_trip_ns + 4 * path->variation_ns, MIN_PROBE_NS);
}

static void note_round_trip(struct congestion *path, uint64_t sample_ns)
{
	uint64_t mean_ns = path->round_trip_ns ? path->round_trip_ns : sample_ns;

	/* One answer that took many probes must not make the next probe very late. */
	if (path->round_trip_ns)
		sample_ns = min_u64(sample_ns, 4 * patience_ns(path));
	path->variation_ns = (3 * path->variation_ns + max_u64(mean_ns, sample_ns) -
			      min_u64(mean_ns, sample_ns)) /
			     4;
	path->round_trip_ns = max_u64((7 * mean_ns + sample_ns) / 8, 1);
	path->least_round_trip_ns = min_u64(path->least_round_trip_ns, sample_ns);
}

static void time_round_trip(struct transport *transport, uint64_t now_ns)
{
	const struct requester *requester = &transport->requester;
	struct pacer *pacer = &transport->pacer;

	if (requester->rnr_wait_ns)
		pacer->timed_since_ns = 0;
	if (pacer->timed_since_ns &&
	    psn_distance(pacer->timed_psn, requester->unacked_psn) < PSN_WINDOW) {
		note_round_trip(pacer->path, now_ns - pacer->timed_since_ns);
		pacer->timed_since_ns = 0;
	}
	if (!pacer->timed_since_ns && pacer->in_flight && pacer->seen_psn != requester->fresh_psn) {
		pacer->timed_psn = requester->fresh_psn;
		pacer->timed_since_ns = now_ns;
	}
	pacer->seen_psn = requester->fresh_psn;
}

uint64_t pacer_watch(struct transport *transport, uint64_t now_ns)
{
	struct pacer *pacer = &transport->pacer;
	uint32_t doublings = min_u32(pacer->probes, MAX_PROBE_DOUBLINGS);

	time_round_trip(transport, now_ns);
	if (!pacer->in_flight) {
		pacer->probe_ns = 0;
		return NEVER;
	}
	if (!pacer->probe_ns)
		pacer->probe_ns =
			now_ns + min_u64(patience_ns(pacer->path) << doublings, MAX_PROBE_NS);
	return pacer->probe_ns;
}

enum probe pacer_probe(struct transport *transport, uint64_t now_ns)
{
	struct pacer *pacer = &transport->pacer;

	if (now_ns < pacer_watch(transport, now_ns))
		return PROBE_NONE;
	/* A responder that has sent its NAK ignores all but the packet that it asked for. */
	if (pacer->probes < UINT8_MAX - 1)
		pacer->probes += transport->requester.recovering && !pacer->probes ? 2 : 1;
	pacer->probe_ns = 0;
	pacer->has_pass = true;
	return is_in_doubt(pacer) ? PROBE_OLDEST : PROBE_NEWEST;
}
