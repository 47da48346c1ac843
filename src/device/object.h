/* What every object that a context owns has in common. */
#pragma once

#include "base/hashmap.h"
#include "base/list.h"

struct context;

/* In the order in which a closing context destroys them: each may depend on later kinds only. */
enum object_kind {
	OBJECT_AH,
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_MW,
	OBJECT_MR,
	OBJECT_DM,
	OBJECT_CQ,
	OBJECT_CHANNEL,
	OBJECT_XRCD,
	OBJECT_PD,
	OBJECT_TD,
	OBJECT_KIND_COUNT,
};

/* The observer's own notes on an object. All zeroes at first. */
struct history {
	uint16_t created; /* Where: the id of a stack. */
	uint16_t changed;
	uint16_t reset; /* The latest move to RESET that discarded receives. */
	uint16_t flags;
	uint32_t posted_at_reset;
	uint32_t mark; /* What the watchdog saw last, and for how many looks. */
	uint32_t looks;
	uint32_t race_count; /* A CQ's polled completions, or the sends beside a receive queue. */
	uint64_t amount;
	void *more;
	void *races;
};

struct object {
	struct list node;
	struct hashmap_node by_address;
	struct context *context;
	void *ibv; /* Its public structure, which begins with a context. */
	enum object_kind kind;
	uint32_t handle; /* Unless it has a number or a key that serves as one. */
	uint32_t users; /* Other objects that depend on this one. */
	/* The object's own destroy verb, for when its context closes first. */
	int (*destroy)(struct object *object);
	struct history history;
};

const char *object_kind_name(enum object_kind kind);
