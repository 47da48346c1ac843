/*
 * The states of a connection, and what each input does in each. The manager runs on this table, and
 * so does a program's own view of its connections.
 */
#pragma once

#include "wire/cm.h"

enum cm_state {
	CM_NEW,
	CM_REQ_SENT,
	CM_REQ_RCVD,
	CM_REP_SENT,
	CM_REP_RCVD,
	CM_ESTABLISHED,
	CM_LAP_SENT,
	CM_LAP_RCVD,
	CM_LAP_CROSSED, /* Each side has proposed a path. */
	CM_DREQ_QUEUED, /* As CM_REP_SENT, and the owner wants to disconnect. */
	CM_DREQ_SENT,
	CM_DREQ_RCVD,
	CM_TIMEWAIT,
	CM_SIDR_SENT,
	CM_SIDR_RCVD,
	CM_CLOSED,
	CM_STATE_COUNT,
};

/* A message has arrived, or the owner sends one. */
#define CM_GOT(type) (CM_FIRST_GOT + (type))
#define CM_SEND(type) (CM_FIRST_SEND + (type))

enum {
	CM_FIRST_GOT = 0,
	CM_FIRST_SEND = CM_TYPE_COUNT,
	CM_DATA_ARRIVED = 2 * CM_TYPE_COUNT, /* On the QP, before the RTU. */
	CM_TIMED_OUT, /* The last retry went unanswered. */
	CM_TIMEWAIT_ENDED,
	CM_INPUT_COUNT,
};

enum cm_effect {
	CM_INVALID, /* The input makes no sense in this state. */
	CM_PLAIN, /* Send what the owner sends, and report what arrives. */
	CM_NOTHING,
	CM_REPEAT_ANSWER, /* The message is a duplicate. */
	CM_QUEUE_DREQ,
	CM_SEND_QUEUED_DREQ,
	CM_ANSWER_DREQ, /* Both sides are disconnecting, so a DREP goes out unasked. */
};

struct cm_step {
	enum cm_effect effect;
	enum cm_state next;
};

struct cm_step cm_step(enum cm_state state, unsigned int input);
const char *cm_state_name(enum cm_state state);

/* From the first message until either side begins to end the connection. */
static inline bool cm_state_is_open(enum cm_state state)
{
	return state >= CM_REQ_SENT && state <= CM_DREQ_QUEUED;
}

bool cm_type_needs_answer(enum cm_type type);
/* Whether a message is out that will be sent again unless it is answered. */
bool cm_state_awaits_answer(enum cm_state state);
/* Whether a message of @type has arrived and the owner has yet to answer it. */
bool cm_state_owes_answer(enum cm_state state, enum cm_type type);
