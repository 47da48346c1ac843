/*
 * What the device answers to an observer, which sees none of its structures. Every query needs the
 * engine's lock unless it says otherwise, and an answer holds until that is released.
 */
#pragma once

#include <infiniband/verbs.h>

#include "control/settings/profile.h"
#include "control/shared/view.h"
#include "control/silence.h"
#include "device/object.h"

struct engine;

/* objects.c */

/* Takes the lock, unless the engine is a parent's or this thread has been interrupted in it. */
bool inspect_try_lock(struct engine *engine);
void inspect_lock(struct engine *engine);
void inspect_unlock(struct engine *engine);

struct process_view *inspect_own_view(const struct engine *engine);
uint32_t inspect_own_process(const struct engine *engine);
struct race_streams *inspect_race_streams(const struct engine *engine);

struct context_info {
	struct engine *engine;
	bool is_inherited;
	bool is_closing;
	const struct list *objects; /* By kind, of `node` in struct object. */
	struct list *watched; /* For the observer's own list of contexts. */
};

/* These two need no lock. */
struct context_info inspect_context(struct context *context);
struct context *inspect_watched_context(const struct list *watched);

bool inspect_depends_on(const struct object *user, const struct object *used);

/* What an object takes of its device. A field that is not for its kind is 0. */
struct demand_info {
	const struct profile *profile;
	uint32_t count; /* Of the device's objects of its kind, */
	enum profile_key_index limit; /* and the key that limits that. */
	uint64_t size; /* A CQ's entries, an SRQ's requests, or the bytes of device memory. */
	uint32_t max_sge; /* Of an SRQ. */
	bool has_timestamps;
	bool is_parent_domain;

	/* Of a QP. */
	struct ibv_qp_cap asked;
	uint32_t asked_opcodes;
	bool has_send_queue;
	bool is_extended;
	bool has_controlled_qkey;
	bool has_been_reset;
	enum ibv_mtu port_mtu;
	uint32_t max_rd_atomic; /* The most that it may have. */
};

struct demand_info inspect_demand(const struct object *object);
/* The key by which @profile lacks one of @opcodes, or PROFILE_KEY_COUNT. It needs no lock. */
enum profile_key_index inspect_missing_opcode(const struct profile *profile, uint32_t opcodes);

struct key_info {
	bool exists; /* If not, the rest is 0. */
	bool is_valid;
	bool is_null; /* It has no memory behind it. */
	bool is_on_demand;
	bool is_pinned;
	const struct object *region; /* NULL for a window. */
	uint32_t key;
	uint64_t iova;
	uint64_t length;
	uint64_t address; /* Where `iova` was in this process when it was registered. */
};

/* Takes any @key. */
struct key_info inspect_key(const struct engine *engine, uint32_t key);
struct key_info inspect_region(const struct object *region);
/* Reads within a valid region, as the adapter would. Returns false if the memory is not there. */
bool inspect_read(const struct object *region, uint64_t iova, size_t length, void *to);

struct release_info {
	const char *call; /* NULL if the program has given none of the pages up. */
	uint64_t address; /* Of the first that it has. */
	uint16_t stack;
};

struct release_info inspect_release(const struct object *region, uint64_t address, uint64_t length);

struct events_info {
	int fd;
	bool has_event;
	uint32_t *looks; /* The observer's. An event that comes or goes zeroes it. */
};

struct events_info inspect_async_events(const struct context *context);
struct events_info inspect_channel(const struct object *channel);

struct taken_events {
	uint32_t count;
	bool are_completion_events;
};

/* Those of a CQ, QP or SRQ that the program has taken, of the kind that @acknowledged counts. */
struct taken_events inspect_taken_events(const struct object *object, const uint32_t *acknowledged);

/* queues.c */

struct cq_info {
	struct object *channel; /* Or NULL. */
	uint32_t capacity;
	uint32_t count;
	uint32_t polled; /* It changes when the program takes a completion. */
	bool is_armed;
	bool is_armed_for_solicited;
	bool has_event; /* In its channel. */
	bool ignores_overrun;
};

struct cq_info inspect_cq(const struct object *cq);
/* @position is below the count, and 0 is the oldest. */
const struct ibv_wc *inspect_completion(const struct object *cq, uint32_t position);

struct retired_info {
	struct object *qp; /* NULL unless the completion is of a send queue that is still there. */
	uint32_t count;
};

/* The send requests that polling a completion frees: its own, and unsignaled ones before it. */
struct retired_info inspect_retired(const struct object *cq, uint32_t position);

struct qp_info {
	struct object *object;
	struct engine *engine;
	struct object *send_cq, *recv_cq; /* Each may be NULL. */
	struct object *receives; /* The QP itself, its SRQ, or in XRC NULL. */
	const struct ibv_qp_attr *attr;
	const struct ibv_qp_cap *cap;
	uint32_t number;
	uint32_t view_index;
	enum ibv_qp_type type;
	uint16_t pkey;
	bool is_reliable;
	bool is_receiving; /* It is in RTR or a later state, but not in ERR. */
	bool is_outside; /* Its peer is outside the fabric. */

	/* As a requester. freed <= done <= next <= started <= posted, and all wrap. */
	struct {
		uint32_t freed; /* A completion at or after each earlier request has been polled. */
		uint32_t done;
		uint32_t next; /* Being sent, for the first time or again. */
		uint32_t started;
		uint32_t posted;
		uint32_t slots; /* A power of two, and at least the depth. */
	} sq;
	uint32_t unacked_psn;
	uint32_t fresh_psn; /* The first that has never been sent. */
	bool was_acknowledged; /* Ever, on this connection. */
	bool is_deferred; /* By an RNR NAK. */

	/* As a responder. */
	uint32_t expected_psn;
	uint32_t answered_psn; /* Of its latest ACK or NAK. */
	uint32_t msn;
	bool has_executed; /* Ever, on this connection. */
	bool is_filling_receive;
	uint32_t receive_length; /* These two are of the receive that it has taken last. */
	uint16_t receive_stack;
};

struct qp_info inspect_qp(struct object *qp);
/* Takes any @number, and returns NULL if no QP has it. */
struct object *inspect_find_qp(const struct engine *engine, uint32_t number);

struct send_info {
	uint64_t wr_id;
	enum ibv_wr_opcode opcode;
	unsigned int flags; /* enum ibv_send_flags */
	uint32_t length;
	const struct ibv_sge *sges;
	uint32_t sge_count; /* 0 if the data is inline. */
	uint32_t first_psn; /* Once it has been started. */
	bool will_fail;
	bool is_injected; /* --fault has chosen it to fail. */

	uint64_t remote_address; /* These two are for RDMA and atomics. */
	uint32_t rkey;
	uint32_t ah; /* For UD: the handle. */
};

/* @index is from sq.freed up to sq.posted. */
struct send_info inspect_send(const struct qp_info *qp, uint32_t index);

struct receive_queue_info {
	uint32_t taken;
	uint32_t posted;
	bool is_xrc;
};

struct receive_info {
	uint64_t wr_id;
	const struct ibv_sge *sges;
	uint32_t sge_count;
	uint16_t *stack; /* The observer's. */
};

/* @owner is a QP or an SRQ, and @index is from `taken` up to `posted`. */
struct receive_queue_info inspect_receive_queue(const struct object *owner);
struct receive_info inspect_receive(const struct object *owner, uint32_t index);

/* peers.c. A view is another process's to write, and so is input. */

struct peer_info {
	/* NULL if the peer is unknown: outside the fabric, never reached, or gone. */
	const struct process_view *view;
	uint32_t process;
	uint32_t view_index; /* Of its QP. */
};

/* The process that has the number to which @qp is connected. */
struct peer_info inspect_peer(const struct qp_info *qp);
/* Returns NULL if there are no rings to @process. */
const struct process_view *inspect_view_of(const struct engine *engine, uint32_t process);
/* The view of the process that the QP's last request went to, even if that has ended, or NULL. */
const struct process_view *inspect_last_responder(const struct qp_info *qp);

/* Whether a live peer has yet to take, or to answer, the QP's last request. */
bool inspect_answer_may_come(const struct qp_info *qp);
/* Whether --fault may lose, hold or reorder what passes between the QP and its peer. */
bool inspect_has_faults(const struct qp_info *qp);

struct path_info {
	const char *obstacle; /* What keeps the QP from its peer now, or NULL. */
	bool has_new_lid; /* One of the ends has, since they were connected. */
	bool request_has_left; /* The last one has reached a process of the fabric. */
	bool peer_has_ended; /* These two are about the given process. */
	bool peer_has_lost_power;

	/* What inspect_last_responder() shows, unless that is NULL. */
	struct peer_qp peer_qp;
	uint16_t peer_pkey;
	uint16_t peer_pkey_index;
};

/* @process had the peer when the QP was connected, or is 0. */
struct path_info inspect_path(const struct qp_info *qp, uint32_t process);
