/*
 * What the device tells the checker, which lies above it. An observer watches, and changes no
 * outcome. It asks for anything more through inspect/inspect.h. With no observer, an event costs
 * one predictable branch.
 */
#pragma once

#include "base/log.h"
#include "device/object.h"

struct ibv_wc;
struct packet;

enum context_event {
	CONTEXT_OPENED,
	CONTEXT_CLOSING, /* It still has its objects. */
	CONTEXT_CLOSED,
};

enum object_event {
	/* These come with the engine's lock. */
	OBJECT_CREATED,
	OBJECT_MODIFIED, /* A QP has been modified, or a CQ armed. */
	OBJECT_RESETTING, /* A QP still has the requests that a move to RESET will discard. */
	OBJECT_OVERRUN,
	OBJECT_DESTROYED,
	OBJECT_BUSY, /* The call is going to fail, since others depend on the object. */

	/* These need none. The call is going to fail, */
	OBJECT_CONCERNED, /* and is about this object; */
	OBJECT_MISSING, /* since the object does not exist. It must not be read. */
};

struct wait_event {
	enum wait_kind {
		WAIT_ENDED,
		WAIT_FOR_CQ_EVENT, /* `object` is a channel. */
		WAIT_FOR_ACKNOWLEDGEMENTS, /* `object` is being destroyed. */
		WAIT_FOR_CM_ACKNOWLEDGEMENTS, /* librdmacm may wait by itself. No end is told. */
	} kind;
	const struct object *object;
	const uint32_t *acknowledged; /* The wait ends when this reaches `delivered`. */
	uint32_t delivered;
	uint64_t cm_id; /* The address of librdmacm's id. */
};

enum work_queue {
	SEND_QUEUE,
	RECEIVE_QUEUE,
};

enum packet_event {
	/* These three come with the packet. */
	PACKET_ARRIVED, /* The QP is about to get it. */
	PACKET_DELIVERED, /* The QP has dealt with it, in whatever way. */
	PACKET_STRAYED, /* No QP has its number. */

	PACKET_DROPPED,
	PACKET_REFUSED, /* A NAK is about to leave, and the responder gets an async event. */
	PACKET_DEFERRED, /* The requester has had an RNR NAK. */
};

struct memory_event {
	enum memory_event_kind {
		/* These come with the engine's lock. */
		MEMORY_WILL_BE_WRITTEN, /* By the adapter. It has only `address` and `length`. */
		MEMORY_DISPLACED_ACCESS, /* To a region that has not all its pages in place. */

		/* These come without, and perhaps in free() or in a signal handler. */
		MEMORY_RELEASED, /* The program gives registered pages up. Set `stack`. */
		MEMORY_WITHHELD, /* A forked child has touched `address`, registered at `stack`. */
	} kind;
	uint64_t address;
	uint64_t length;
	uint16_t stack;

	/* As the request has them. */
	const struct object *region;
	uint32_t qpn;
	uint32_t key;
	uint32_t access;
	uint64_t iova;
};

struct observer {
	/* These are called without the engine's lock. */
	void (*context)(enum context_event event, struct context *context);
	/* The program has called a verb whose place in the program may matter later. */
	void (*call_enter)(void);
	/*
	 * @function has logged a violation, and is about to return @error, which is negative or 0.
	 * With NULL, a post or a poll that found something is about to return.
	 */
	void (*call_return)(const char *function, int error);
	void (*wait)(const struct wait_event *event);
	/* The program is about to add @count to the object's counter @acknowledged. */
	void (*events_acked)(const struct object *object, const uint32_t *acknowledged,
			     uint32_t count);

	/* These are called with it. A work request's @owner is a QP or an SRQ. */
	void (*wr_posted)(struct object *owner, enum work_queue queue);
	/* @index is that of a send request. One that is unsignaled completes only by failing. */
	void (*wr_completed)(struct object *qp, enum work_queue queue, const struct ibv_wc *wc,
			     uint32_t index);
	/* The program is about to be given the first @count completions. */
	void (*cq_polled)(struct object *cq, uint32_t count);
	/* @outside_gid is the sender's, if the packet has come from outside the fabric. */
	void (*packet)(enum packet_event event, struct object *qp, const struct packet *packet,
		       const uint8_t *outside_gid);

	/* These may be called either way. */
	void (*object)(enum object_event event, struct object *object);
	void (*memory_access)(struct memory_event *event);
	void (*violation)(struct breach breach, const char *text);
};

extern const struct observer *observer;

/* At most once, before the first context opens. */
static inline void observer_install(const struct observer *table)
{
	log_listener = table->violation;
	observer = table;
}

#define OBSERVE(event, ...)                           \
	do {                                          \
		if (unlikely(observer))               \
			observer->event(__VA_ARGS__); \
	} while (0)
