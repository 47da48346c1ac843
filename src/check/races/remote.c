#include "check/races/remote.h"

#include "base/clock.h"
#include "base/shm.h"
#include "check/races/clock.h"
#include "check/rules/buffers.h"

#define HISTORIES 64
#define ACCESSES 256
#define KNOWN_STACKS 8
#define WORD_SIZE 8

enum kind {
	READS = 1 << 0,
	WRITES = 1 << 1,
	IS_ATOMIC_ACCESS = 1 << 2,
};

struct remote_access {
	struct access access;
	enum kind kind;
	uint32_t psn;
	uint32_t rkey;
	uint64_t arrived_ns;
	uint64_t followed_ns; /* When the QP's next request came, or NEVER. */
};

struct span {
	uint64_t start, end; /* In this process. */
};

/* The latest accesses by the peer of one QP. */
struct remote_history {
	struct tracked_qp *owner; /* NULL if it is free. */
	uint32_t process;
	uint64_t used_ns;
	struct {
		uint16_t theirs, ours;
	} stacks[KNOWN_STACKS];

	enum kind kinds; /* These two cover all of its accesses. */
	struct span bounds;

	uint64_t count;
	struct span spans[ACCESSES];
	struct remote_access accesses[ACCESSES];
};

static struct remote_history *histories;
static uint32_t history_count; /* The rest have never been used. */

static enum kind kind_of(enum ibv_wr_opcode opcode)
{
	if (opcode == IBV_WR_RDMA_READ)
		return READS;
	return opcode_writes(opcode) ? WRITES : IS_ATOMIC_ACCESS;
}

/* A READ beside an atomic is how programs watch a counter or a lock. */
static enum kind kinds_in_conflict_with(enum kind kind)
{
	return kind == WRITES ? READS | WRITES | IS_ATOMIC_ACCESS : WRITES;
}

static bool spans_meet(struct span first, struct span second)
{
	return first.start < second.end && second.start < first.end;
}

/* Takes a free one, or else that of the QP which has been idle longest. */
static struct remote_history *take_history(struct tracked_qp *tracked, uint32_t process)
{
	struct remote_history *taken;

	if (!histories)
		histories = pages_alloc(HISTORIES * sizeof(*histories));
	if (!histories)
		return NULL;
	taken = histories;
	for (struct remote_history *history = histories; history < histories + history_count;
	     history++) {
		if (history->used_ns < taken->used_ns)
			taken = history;
	}
	if (history_count < HISTORIES && (!history_count || taken->owner))
		taken = &histories[history_count++];
	if (taken->owner)
		taken->owner->history = NULL;
	memset(taken, 0, offsetof(struct remote_history, spans));
	taken->owner = tracked;
	taken->process = process;
	taken->bounds.start = UINT64_MAX;
	return tracked->history = taken;
}

/* The peer may have ended by the time that a report needs its stack. */
static uint16_t import_stack(struct remote_history *history, const struct peer_info *peer,
			     uint16_t theirs)
{
	__auto_type known = &history->stacks[theirs % KNOWN_STACKS];

	if (known->theirs != theirs || !known->ours) {
		known->theirs = theirs;
		known->ours = stack_import(&peer->view->races.stacks, theirs);
	}
	return known->ours;
}

static bool is_same_thread(const struct access *first, const struct access *second)
{
	return first->pid == second->pid && first->thread == second->thread;
}

/* Whether the poster of @request may have known that @earlier was over. */
static bool is_ordered(const struct engine *engine, const struct remote_history *history,
		       const struct remote_access *earlier, const struct access *later,
		       const struct race_request *request)
{
	uint32_t own_process = inspect_own_process(engine);
	const struct process_view *view;
	struct race_request logged;
	uint64_t finished_ns;

	/*
	 * This process may have seen the bytes come, and told the poster. But a thread that writes
	 * to its own process is not taken to watch those bytes, only a flag that follows them.
	 */
	bool needs_flag =
		history->process == own_process && is_same_thread(&earlier->access, later);

	if (earlier->kind != READS &&
	    race_clock_covers(&request->clock, own_process,
			      needs_flag ? earlier->followed_ns : earlier->arrived_ns))
		return true;

	/* Or the requester has learnt of its end, which cannot have been before it came here. */
	view = inspect_view_of(engine, history->process);
	if (!view || view_says_dead(view) ||
	    !requests_fetch(view, earlier->access.qpn, earlier->psn, &logged, &finished_ns))
		finished_ns = earlier->arrived_ns;
	return finished_ns && race_clock_covers(&request->clock, history->process, finished_ns);
}

static void report_pair(const struct remote_access *earlier, const struct remote_access *later)
{
	enum kind kinds = earlier->kind | later->kind;
	bool is_one_thread = is_same_thread(&earlier->access, &later->access);

	/* That is a flag, and the READ is polling it. */
	if (kinds & READS && !is_one_thread && earlier->access.length <= WORD_SIZE &&
	    later->access.length <= WORD_SIZE)
		return;
	race_report(&(struct race){
		.rule = kinds & READS		 ? RULE_RACE_READ_WRITE :
			kinds & IS_ATOMIC_ACCESS ? RULE_RACE_WRITE_ATOMIC :
						   RULE_RACE_WRITE_WRITE,
		.may_be_meant = kinds & READS && !is_one_thread,
		.first = &earlier->access,
		.second = &later->access,
		.relation = "is not ordered with",
		.remedy = earlier->access.pid == later->access.pid ?
				  "poll the completion of one before posting the other" :
				  "have one process poll its completion, and only then tell the "
				  "other to post",
	});
}

/* Only the latest conflict counts: what is ordered after that is ordered after the rest. */
static void compare(const struct engine *engine, const struct remote_history *history,
		    const struct remote_access *later, struct span span,
		    const struct race_request *request)
{
	enum kind kinds = kinds_in_conflict_with(later->kind);

	if (!(history->kinds & kinds) || !spans_meet(history->bounds, span))
		return;
	for (uint64_t age = 1; age <= min_u64(history->count, ACCESSES); age++) {
		uint64_t place = (history->count - age) % ACCESSES;
		const struct remote_access *earlier = &history->accesses[place];

		if (!spans_meet(history->spans[place], span) || !(earlier->kind & kinds))
			continue;
		/* Revoking a key ends every access through it. */
		if (inspect_key(engine, earlier->rkey).is_valid &&
		    !is_ordered(engine, history, earlier, &later->access, request))
			report_pair(earlier, later);
		return;
	}
}

static void remember(struct remote_history *history, const struct remote_access *access,
		     struct span span)
{
	uint64_t place = (history->count - 1) % ACCESSES;

	/* One that repeats the last takes its place. */
	if (!history->count || history->accesses[place].kind != access->kind ||
	    memcmp(&history->spans[place], &span, sizeof(span)) != 0)
		place = history->count++ % ACCESSES;
	history->spans[place] = span;
	history->accesses[place] = *access;
	history->kinds |= access->kind;
	history->bounds.start = min_u64(history->bounds.start, span.start);
	history->bounds.end = max_u64(history->bounds.end, span.end);
	history->used_ns = access->arrived_ns;
}

static void note_follower(struct remote_history *history, uint64_t now_ns)
{
	for (uint64_t age = 1; age <= min_u64(history->count, ACCESSES); age++) {
		struct remote_access *access =
			&history->accesses[(history->count - age) % ACCESSES];

		if (access->followed_ns != NEVER)
			return;
		access->followed_ns = now_ns;
	}
}

void remote_request_arrived(struct tracked_qp *tracked, const struct qp_info *qp,
			    const struct peer_info *peer, const struct race_request *request,
			    uint32_t rkey)
{
	struct remote_history *own = tracked->history;
	uint64_t now_ns = clock_now_ns();
	struct remote_access access;
	struct key_info key;
	struct span span;

	if (own && request->opcode != IBV_WR_RDMA_READ)
		note_follower(own, now_ns);
	if (opcode_is_send(request->opcode) || !request->length)
		return;
	key = inspect_key(qp->engine, rkey);
	if (!key.is_valid || key.is_null ||
	    !range_within(request->remote_address, request->length, key.iova, key.length) ||
	    (!own && !(own = take_history(tracked, peer->process))))
		return;
	span.start = key.address + (request->remote_address - key.iova);
	span.end = span.start + request->length;
	access = (struct remote_access){
		.access = { .address = request->remote_address,
			    .length = request->length,
			    .qpn = request->qpn,
			    .pid = request->pid,
			    .thread = request->thread,
			    .stack = import_stack(own, peer, request->stack),
			    .opcode = request->opcode },
		.kind = kind_of(request->opcode),
		.psn = request->psn,
		.rkey = rkey,
		.arrived_ns = now_ns,
		.followed_ns = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? now_ns : NEVER,
	};
	for (struct remote_history *history = histories; history < histories + history_count;
	     history++) {
		if (history != own && history->owner)
			compare(qp->engine, history, &access, span, request);
	}
	remember(own, &access, span);
}

void remote_forget(struct tracked_qp *tracked)
{
	if (tracked->history) {
		tracked->history->owner = NULL;
		tracked->history->used_ns = 0;
	}
}

void remote_start(void)
{
	pages_free(histories, HISTORIES * sizeof(*histories));
	histories = NULL;
	history_count = 0;
}
