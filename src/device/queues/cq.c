#include "device/queues/cq.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "device/objects/profile_limits.h"
#include "device/progress/wakeup.h"
#include "device/queues/comp_channel.h"
#include "device/queues/status_export.h"

#define TIMESTAMP_FLAGS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

static inline void set_count(struct cq *cq, uint32_t count)
{
	atomic_store_explicit(&cq->count, count, memory_order_relaxed);
	cq->stats->count = count;
}

static inline uint32_t entries_in_use(const struct cq *cq)
{
	return cq_count(cq) + cq->holes;
}

static inline struct completion *entry_at(const struct cq *cq, uint32_t position)
{
	return &cq->entries[(cq->head + position) & cq->mask];
}

/* The entry stays readable until the lock is released. */
static inline const struct completion *pop(struct cq *cq)
{
	const struct completion *entry;

	for (; unlikely(cq->holes) && !entry_at(cq, 0)->newest; cq->holes--)
		cq->head++;
	entry = entry_at(cq, 0);
	*entry->freed += entry->slots;
	cq->head++;
	cq->stats->polled++;
	set_count(cq, cq_count(cq) - 1);
	return entry;
}

static inline void add_to_chain(struct completion *entry, uint32_t index)
{
	entry->previous = *entry->newest;
	*entry->newest = index;
}

/* Moves the completions together, to @entries from index @head on. Those may be its own. */
__attribute__((noinline)) static void close_holes(struct cq *cq, struct completion *entries,
						  uint32_t mask, uint32_t head)
{
	for (uint32_t i = 0, end = entries_in_use(cq); i < end; i++) {
		if (entry_at(cq, i)->newest) {
			entries[head & mask] = *entry_at(cq, i);
			add_to_chain(&entries[head & mask], head);
			head++;
		}
	}
	cq->holes = 0;
}

static void overrun(struct cq *cq)
{
	log_reason("a CQ of %u entries has overrun; it and its QPs are dead", cq->capacity);
	OBSERVE(object, OBJECT_OVERRUN, &cq->object);
	cq->has_overrun = true;
	cq->stats->has_overrun = true;
	cq->engine->has_overrun = true;
	engine_defer();
	event_raise(to_context(cq->ibv.context)->async_events, &cq->error_event);
}

/*
 * Most drivers set only wr_id, status, qp_num and vendor_err. The junk is such that a test of the
 * opcode for IBV_WC_RECV gives the wrong answer.
 */
static void describe_failure(struct cq *cq, struct ibv_wc *wc)
{
	const struct profile *profile = profile_of(cq->ibv.context);
	uint32_t junk = wc->opcode & IBV_WC_RECV ? 0x5a5a5a5a : 0xa5a5a5a5;

	if (wc->status != IBV_WC_WR_FLUSH_ERR)
		engine_count(cq->engine, COUNTER_FAILED_COMPLETIONS, 1);
	wc->vendor_err = profile_vendor_err(profile, wc->status);
	if (profile->failed_wc_has_opcode)
		return;
	wc->opcode = (enum ibv_wc_opcode)junk;
	wc->byte_len = wc->imm_data = wc->src_qp = junk;
	wc->slid = (uint16_t)junk;
}

/* The CQ has room. */
static inline struct completion *append(struct cq *cq, const struct ibv_wc *wc, uint32_t *freed,
					uint32_t slots, uint32_t *newest)
{
	uint32_t count = cq_count(cq), index = cq->head + count + cq->holes;
	struct completion *entry = &cq->entries[index & cq->mask];

	entry->freed = freed;
	entry->slots = slots;
	entry->newest = newest;
	entry->time_ns = 0;
	add_to_chain(entry, index);
	set_count(cq, count + 1);
	entry->wc = *wc;
	return entry;
}

__attribute__((noinline)) static void push_any(struct cq *cq, const struct ibv_wc *wc,
					       uint32_t *freed, uint32_t slots, uint32_t *newest,
					       bool solicited)
{
	struct completion *entry;

	if (unlikely(cq_count(cq) == cq->capacity) && cq->ignores_overrun)
		pop(cq);
	if (unlikely(cq_count(cq) == cq->capacity || cq->has_overrun)) {
		if (!cq->has_overrun)
			overrun(cq);
		*freed += slots;
		return;
	}
	if (unlikely(entries_in_use(cq) > cq->mask))
		close_holes(cq, cq->entries, cq->mask, cq->head);
	entry = append(cq, wc, freed, slots, newest);
	if (cq->has_timestamps)
		entry->time_ns = clock_now_ns();
	if (unlikely(wc->status))
		describe_failure(cq, &entry->wc);

	if (cq->arming == ARMED_FOR_ANY ||
	    (cq->arming == ARMED_FOR_SOLICITED && (solicited || wc->status))) {
		cq->arming = ARMED_NOT;
		cq->stats->is_armed = false;
		cq->stats->events_raised++;
		if (cq->ibv.channel)
			event_raise(to_channel(cq->ibv.channel)->events, &cq->completion_event);
	}
}

void cq_push(struct cq *cq, const struct ibv_wc *wc, uint32_t *freed, uint32_t slots,
	     uint32_t *newest, bool solicited)
{
	if (likely(entries_in_use(cq) < cq->capacity && cq->arming == ARMED_NOT && !wc->status &&
		   !cq->has_overrun && !cq->has_timestamps))
		append(cq, wc, freed, slots, newest);
	else
		push_any(cq, wc, freed, slots, newest, solicited);
}

static void remove_entry(struct cq *cq, struct completion *entry)
{
	entry->newest = NULL;
	cq->holes++;
	set_count(cq, cq_count(cq) - 1);
}

/* NULL if what had @index has been polled, or has left the chain. */
static struct completion *chained_entry(const struct cq *cq, const uint32_t *newest, uint32_t index)
{
	struct completion *entry = &cq->entries[index & cq->mask];

	return index - cq->head < entries_in_use(cq) && entry->newest == newest ? entry : NULL;
}

void cq_release_chain(struct cq *cq, const uint32_t *newest, bool keeps)
{
	for (struct completion *entry = chained_entry(cq, newest, *newest); entry;
	     entry = chained_entry(cq, newest, entry->previous)) {
		*entry->freed += entry->slots;
		entry->freed = &cq->disowned;
		entry->newest = &cq->newest_unowned;
		if (!keeps)
			remove_entry(cq, entry);
	}
}

void cq_purge(struct cq *cq, const uint32_t *freed)
{
	for (uint32_t i = 0; i < entries_in_use(cq); i++) {
		if (entry_at(cq, i)->newest && entry_at(cq, i)->freed == freed)
			remove_entry(cq, entry_at(cq, i));
	}
}

const struct ibv_wc *cq_peek(struct cq *cq, uint32_t position)
{
	if (cq->holes)
		close_holes(cq, cq->entries, cq->mask, cq->head);
	return &entry_at(cq, position)->wc;
}

int cq_check_batch(struct ibv_cq *cq)
{
	if (!cq || !lock_is_mine(&to_cq(cq)->reader))
		return 0;
	OBSERVE(object, OBJECT_CONCERNED, &to_cq(cq)->object);
	return log_refusal(
		-EDEADLK, RULE_POLL_BATCH_OPEN,
		"this thread has not ended its ibv_start_poll(), which holds the CQ's lock");
}

__attribute__((cold, noinline)) static int check_batch_to_poll(struct ibv_cq *cq)
{
	int error = cq_check_batch(cq);

	if (error)
		OBSERVE(call_return, "ibv_poll_cq", error);
	return error;
}

/* Returns 1 with the lock held, 0 if there is nothing to poll, or an errno. */
static inline int begin_poll(struct cq *cq, uint32_t wanted)
{
	struct engine *engine = cq->engine;

	if (unlikely(engine->is_inherited))
		return engine_refuse_child();
	wakeup_before_poll(engine, &cq->binding.lane);
	/* Whoever has the lock is running the engine for us. */
	if (!engine_try_lane(engine, &cq->binding.lane)) {
		if (!cq_count(cq) && !cq->has_overrun) {
			wakeup_poll_failed();
			return 0;
		}
		if (lane_enter(engine, &cq->binding.lane))
			return -EDEADLK;
	}
	cq->binding.poller = lock_tag();
	/* Taking packets no faster than the program takes completions spares it RNR NAKs. */
	if (cq_count(cq) < wanted)
		wakeup_poll(engine);
	if (unlikely(observer) && cq_count(cq))
		observer->cq_polled(&cq->object, min_u32(wanted, cq_count(cq)));
	return 1;
}

static inline int end_poll(struct cq *cq, int polled)
{
	struct engine *engine = cq->engine;
	bool is_dead = cq->has_overrun;

	/* A program that got nothing will probably poll again. */
	wakeup_set_draining(engine, !polled);
	engine_leave(engine);
	if (polled) {
		wakeup_poll_succeeded();
		OBSERVE(call_return, NULL, 0);
		return polled;
	}
	wakeup_poll_failed();
	return unlikely(is_dead) ? -EOVERFLOW : 0;
}

/*
 * Releasing the lock may wake a thread that takes this one's core, and completes something.
 * Programs take an empty poll to mean that nothing has.
 */
static inline bool was_overtaken(const struct cq *cq, int result)
{
	return !result && unlikely(cq_count(cq));
}

__attribute__((flatten)) int cq_poll(struct ibv_cq *ibv, int count, struct ibv_wc *wcs)
{
	struct cq *cq = to_cq(ibv);
	int result;

	if (unlikely(lock_is_held(&cq->reader)) && check_batch_to_poll(ibv))
		return -EDEADLK;
	do {
		int state = begin_poll(cq, (uint32_t)count), polled = 0;

		if (state <= 0)
			return state;
		while (polled < count && cq_count(cq))
			wcs[polled++] = pop(cq)->wc;
		result = end_poll(cq, polled);
	} while (count > 0 && was_overtaken(cq, result));
	return result;
}

int cq_poll_current(struct cq *cq)
{
	int result;

	do {
		int state = begin_poll(cq, 1);
		bool has_one;

		if (state <= 0)
			return state;
		has_one = cq_count(cq);
		if (has_one)
			cq->current = *pop(cq);
		result = end_poll(cq, has_one);
	} while (was_overtaken(cq, result));
	return result;
}

int cq_arm(struct ibv_cq *ibv, bool solicited_only)
{
	struct cq *cq = to_cq(ibv);
	int error;

	OBSERVE(call_enter);
	error = engine_enter(cq->engine);
	if (error)
		return error;
	OBSERVE(object, OBJECT_MODIFIED, &cq->object);
	if (cq->arming != ARMED_FOR_ANY)
		cq->arming = solicited_only ? ARMED_FOR_SOLICITED : ARMED_FOR_ANY;
	cq->stats->is_armed = true;
	cq->stats->is_solicited_only = cq->arming == ARMED_FOR_SOLICITED;
	wakeup_hand_over(cq->engine);
	engine_leave(cq->engine);
	return 0;
}

static int check_capacity(struct ibv_context *context, uint32_t capacity)
{
	if ((int)capacity < 1)
		return log_refusal(-EINVAL, RULE_DEVICE_LIMIT,
				   "cqe is %d, but a CQ holds at least 1", (int)capacity);
	return limit_check(context, "cqe", capacity, KEY_max_cqe);
}

static int alloc_entries(struct buffer *buffer, struct ibv_pd *pd, uint32_t capacity)
{
	return buffer_alloc(buffer, pd, round_up_pow2(capacity) * sizeof(struct completion),
			    BUFFER_CQ);
}

static void use_entries(struct cq *cq, const struct buffer *buffer, uint32_t capacity)
{
	cq->buffer = *buffer;
	cq->entries = buffer->memory;
	cq->mask = round_up_pow2(capacity) - 1;
	cq->head = 0;
	cq->capacity = cq->stats->depth = capacity;
	cq->ibv.cqe = (int)capacity;
}

static int check_attributes(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return log_refusal(-EINVAL, RULE_DEVICE_LIMIT,
				   "comp_vector is %d, but there are %d%s", (int)attr->comp_vector,
				   context->num_comp_vectors,
				   profile_blame(profile_of(context), KEY_num_comp_vectors).bytes);
	if (attr->wc_flags & TIMESTAMP_FLAGS &&
	    feature_check(context, "completion timestamps", KEY_timestamps))
		return -EOPNOTSUPP;
	if (attr->channel &&
	    context_check_owner(context, attr->channel->context, "completion channel"))
		return -EINVAL;
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    (!attr->parent_domain || attr->parent_domain->context != context ||
	     !to_pd(attr->parent_domain)->parent.pd))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "parent_domain is not a parent domain of this context");
	if (attr->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
	    attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | TIMESTAMP_FLAGS) ||
	    (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
	     attr->flags & ~(uint32_t)(IBV_CREATE_CQ_ATTR_SINGLE_THREADED |
				       IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)))
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "a CQ's comp_mask, flags or wc_flags ask for too much");
	return check_capacity(context, attr->cqe);
}

static void count_uses(struct cq *cq, int change)
{
	if (cq->ibv.channel) {
		to_channel(cq->ibv.channel)->object.users += change;
		cq->ibv.channel->refcnt += change;
	}
	if (cq->parent_domain)
		to_pd(cq->parent_domain)->object.users += change;
}

static int destroy_cq_object(struct object *object)
{
	return cq_destroy(&container_of(object, struct cq, object)->ibv);
}

static void init(struct cq *cq, struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	const struct ibv_async_event event = { .element.cq = &cq->ibv,
					       .event_type = IBV_EVENT_CQ_ERR };

	cq->ibv.context = context;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	pthread_mutex_init(&cq->ibv.mutex, NULL);
	pthread_cond_init(&cq->ibv.cond, NULL);
	cq->engine = engine_of(context);
	cq->binding.lane = cq->engine->lanes;
	cq->capacity = size_cq(profile_of(context), attr->cqe);
	cq->has_timestamps = attr->wc_flags & TIMESTAMP_FLAGS;
	cq->ignores_overrun = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
			      attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		cq->parent_domain = attr->parent_domain;
	event_source_init(&cq->completion_event, event);
	event_source_init(&cq->error_event, event);
}

int cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
	      struct ibv_cq **created)
{
	struct buffer buffer;
	struct cq *cq;
	int error;

	context_claim(context);
	error = check_attributes(context, attr);
	if (error)
		return error;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -ENOMEM;
	init(cq, context, attr);
	error = alloc_entries(&buffer, cq->parent_domain, cq->capacity);
	if (!error)
		error = object_enter_new(context, &cq->object, &cq->ibv, OBJECT_CQ,
					 destroy_cq_object);
	if (!error && (error = status_add_cq(cq)))
		object_abandon(context, &cq->object);
	if (error) {
		buffer_free(&buffer);
		free(cq);
		return error;
	}
	cq->ibv.handle = cq->object.handle;
	use_entries(cq, &buffer, cq->capacity);
	count_uses(cq, 1);
	engine_leave(cq->engine);
	*created = &cq->ibv;
	return 0;
}

/* Exchanges the CQ's buffer for *@buffer. */
static int move_entries(struct cq *cq, struct buffer *buffer, uint32_t capacity)
{
	struct completion *entries = buffer->memory;
	int error = context_enter(cq->ibv.context);
	struct buffer old;

	if (error)
		return error;
	if (cq_count(cq) > capacity) {
		error = log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				    "a CQ that holds %u completions cannot shrink to %u",
				    cq_count(cq), capacity);
	} else {
		close_holes(cq, entries, round_up_pow2(capacity) - 1, 0);
		old = cq->buffer;
		use_entries(cq, buffer, capacity);
		*buffer = old;
	}
	engine_leave(cq->engine);
	return error;
}

int cq_resize(struct ibv_cq *ibv, int capacity)
{
	struct cq *cq = to_cq(ibv);
	int error = check_capacity(ibv->context, (uint32_t)capacity);
	struct buffer buffer;

	if (!error)
		error = cq_check_batch(ibv);
	if (error)
		return error;
	capacity = (int)size_cq(profile_of(ibv->context), (uint32_t)capacity);
	error = alloc_entries(&buffer, cq->parent_domain, (uint32_t)capacity);
	if (!error)
		error = move_entries(cq, &buffer, (uint32_t)capacity);
	buffer_free(&buffer);
	return error;
}

int cq_destroy(struct ibv_cq *ibv)
{
	struct cq *cq = to_cq(ibv);
	int error = object_enter_last(ibv->context, &cq->object);

	if (error)
		return error;
	if (ibv->channel)
		event_withdraw(to_channel(ibv->channel)->events, &cq->completion_event);
	event_withdraw(to_context(ibv->context)->async_events, &cq->error_event);
	count_uses(cq, -1);
	status_remove_cq(cq);
	engine_leave(cq->engine);

	context_await_acknowledgements(ibv->context, &cq->object,
				       ACKNOWLEDGEMENTS(ibv, comp_events_completed),
				       cq->completion_event.delivered);
	context_await_acknowledgements(ibv->context, &cq->object,
				       ACKNOWLEDGEMENTS(ibv, async_events_completed),
				       cq->error_event.delivered);
	buffer_free(&cq->buffer);
	free(cq);
	return 0;
}
