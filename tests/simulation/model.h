/*
 * What one end of a connection may observe. The model knows nothing of packets, PSNs or
 * timers, and includes nothing of the transport's: it executes the plan in order, on a copy of the
 * memory, and compares.
 */
#pragma once

#include "plan.h"

/* A buffer for each request, with a byte between them that nothing may write. */
#define SLOT_SIZE (MAX_LENGTH + 8)

/* What an end has registered. It is zero between schedules, but for the arena. */
struct memory {
	_Alignas(8) uint8_t arena[MAX_LENGTH];
	uint8_t results[MAX_REQUESTS][SLOT_SIZE];
	uint8_t inbox[MAX_REQUESTS][SLOT_SIZE]; /* By the index of the peer's request. */
};

enum connection_event {
	SAW_REQUEST,
	SAW_REPLY,
	SAW_ESTABLISHED,
	SAW_END, /* Rejected, unreachable or disconnected. */
	CONNECTION_EVENT_COUNT,
};

struct model {
	const struct network *network;
	const struct program *program;
	struct memory *memory;
	struct model *peer;

	unsigned int cm_events[CONNECTION_EVENT_COUNT];
	bool has_left; /* Its program has ended the connection, or has died. */
	bool is_broken; /* Its QP has had a reason to enter the error state. */

	unsigned int sends_posted, sends_done, sends_succeeded;
	/* These two are indices of the peer's requests. */
	unsigned int receives_posted, receives_done;

	/* For UC and UD. */
	bool has_send_error;
	uint8_t arrivals[MAX_REQUESTS]; /* How often each of the peer's requests has come. */
	unsigned int last_arrival;

	/* The peer's arena after `executed` of our requests. */
	unsigned int executed;
	_Alignas(8) uint8_t shadow[MAX_LENGTH];
	uint8_t results[MAX_REQUESTS][MAX_LENGTH];
};

/* Prints the seed and the complaint, and exits. The program that runs the schedules supplies it. */
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);

#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

/* Also gives the peer's arena its first content. */
void model_start(struct model *model, const struct network *network, const struct program *program,
		 struct model *peer);
/* What a compare-and-swap has to compare with in order to do as the plan says. */
uint64_t model_compare_operand(const struct model *model, unsigned int index);

void model_see_cm_event(struct model *model, enum connection_event event);
void model_see_send(struct model *model, const struct ibv_wc *wc);
void model_see_receive(struct model *model, const struct ibv_wc *wc);
void model_see_event(struct model *model, enum ibv_event_type event);

/* Nothing more will happen unless a program acts. */
void model_check_at_rest(const struct model *model);
/* Both programs have gone. */
void model_finish(struct model *model);

/* unreliable.c, for model.c */
void unreliable_see_send(struct model *model, const struct ibv_wc *wc);
void unreliable_see_receive(struct model *model, unsigned int index, const struct ibv_wc *wc);
void unreliable_check_at_rest(const struct model *model);
void unreliable_check_arena(const struct model *model);
