#include "cm/state.h"

/* clang-format off */
#define TO(state) { CM_PLAIN, state }

/* What every established state does alike. */
#define WHILE_ESTABLISHED(state) \
	[CM_SEND(CM_DREQ)] = TO(CM_DREQ_SENT), \
	[CM_GOT(CM_DREQ)] = TO(CM_DREQ_RCVD), \
	[CM_GOT(CM_REJ)] = TO(CM_TIMEWAIT), /* It crossed our RTU. */ \
	[CM_GOT(CM_REP)] = { CM_REPEAT_ANSWER, state } /* Our RTU was lost. */

static const struct cm_step steps[CM_STATE_COUNT][CM_INPUT_COUNT] = {
	[CM_NEW] = {
		[CM_SEND(CM_REQ)] = TO(CM_REQ_SENT),
		[CM_SEND(CM_SIDR_REQ)] = TO(CM_SIDR_SENT),
		[CM_GOT(CM_REQ)] = TO(CM_REQ_RCVD),
		[CM_GOT(CM_SIDR_REQ)] = TO(CM_SIDR_RCVD),
	},
	[CM_REQ_SENT] = {
		[CM_SEND(CM_REJ)] = TO(CM_CLOSED),
		[CM_GOT(CM_MRA)] = TO(CM_REQ_SENT),
		[CM_GOT(CM_REP)] = TO(CM_REP_RCVD),
		[CM_GOT(CM_REJ)] = TO(CM_CLOSED),
		[CM_TIMED_OUT] = TO(CM_CLOSED),
	},
	[CM_REQ_RCVD] = {
		[CM_SEND(CM_MRA)] = TO(CM_REQ_RCVD),
		[CM_SEND(CM_REP)] = TO(CM_REP_SENT),
		[CM_SEND(CM_REJ)] = TO(CM_CLOSED),
		[CM_GOT(CM_REQ)] = { CM_REPEAT_ANSWER, CM_REQ_RCVD },
		[CM_GOT(CM_REJ)] = TO(CM_CLOSED),
	},
	[CM_REP_SENT] = {
		[CM_SEND(CM_REJ)] = TO(CM_TIMEWAIT),
		[CM_SEND(CM_DREQ)] = { CM_QUEUE_DREQ, CM_DREQ_QUEUED },
		[CM_GOT(CM_MRA)] = TO(CM_REP_SENT),
		[CM_GOT(CM_RTU)] = TO(CM_ESTABLISHED),
		[CM_GOT(CM_REJ)] = TO(CM_CLOSED),
		[CM_GOT(CM_DREQ)] = TO(CM_DREQ_RCVD),
		[CM_DATA_ARRIVED] = TO(CM_ESTABLISHED),
		[CM_TIMED_OUT] = TO(CM_CLOSED),
	},
	[CM_REP_RCVD] = {
		[CM_SEND(CM_MRA)] = TO(CM_REP_RCVD),
		[CM_SEND(CM_RTU)] = TO(CM_ESTABLISHED),
		[CM_SEND(CM_REJ)] = TO(CM_CLOSED),
		[CM_GOT(CM_REP)] = { CM_REPEAT_ANSWER, CM_REP_RCVD },
		[CM_GOT(CM_REJ)] = TO(CM_TIMEWAIT),
		[CM_GOT(CM_DREQ)] = TO(CM_DREQ_RCVD),
	},
	[CM_ESTABLISHED] = {
		WHILE_ESTABLISHED(CM_ESTABLISHED),
		[CM_SEND(CM_LAP)] = TO(CM_LAP_SENT),
		[CM_GOT(CM_LAP)] = TO(CM_LAP_RCVD),
	},
	[CM_LAP_SENT] = {
		WHILE_ESTABLISHED(CM_LAP_SENT),
		[CM_GOT(CM_MRA)] = TO(CM_LAP_SENT),
		[CM_GOT(CM_APR)] = TO(CM_ESTABLISHED),
		[CM_GOT(CM_LAP)] = TO(CM_LAP_CROSSED),
		[CM_TIMED_OUT] = TO(CM_ESTABLISHED),
	},
	[CM_LAP_RCVD] = {
		WHILE_ESTABLISHED(CM_LAP_RCVD),
		[CM_SEND(CM_MRA)] = TO(CM_LAP_RCVD),
		[CM_SEND(CM_APR)] = TO(CM_ESTABLISHED),
		[CM_SEND(CM_LAP)] = TO(CM_LAP_CROSSED),
	},
	[CM_LAP_CROSSED] = {
		WHILE_ESTABLISHED(CM_LAP_CROSSED),
		[CM_SEND(CM_MRA)] = TO(CM_LAP_CROSSED),
		[CM_SEND(CM_APR)] = TO(CM_LAP_SENT),
		[CM_GOT(CM_MRA)] = TO(CM_LAP_CROSSED),
		[CM_GOT(CM_APR)] = TO(CM_LAP_RCVD),
		[CM_TIMED_OUT] = TO(CM_LAP_RCVD),
	},
	[CM_DREQ_QUEUED] = {
		[CM_GOT(CM_MRA)] = TO(CM_DREQ_QUEUED),
		[CM_GOT(CM_RTU)] = { CM_SEND_QUEUED_DREQ, CM_DREQ_SENT },
		[CM_GOT(CM_REJ)] = TO(CM_CLOSED),
		[CM_GOT(CM_DREQ)] = { CM_ANSWER_DREQ, CM_TIMEWAIT },
		[CM_DATA_ARRIVED] = { CM_SEND_QUEUED_DREQ, CM_DREQ_SENT },
		[CM_TIMED_OUT] = TO(CM_CLOSED),
	},
	[CM_DREQ_SENT] = {
		[CM_GOT(CM_DREP)] = TO(CM_TIMEWAIT),
		[CM_GOT(CM_DREQ)] = { CM_ANSWER_DREQ, CM_TIMEWAIT },
		[CM_GOT(CM_REJ)] = TO(CM_TIMEWAIT),
		[CM_GOT(CM_REP)] = { CM_REPEAT_ANSWER, CM_DREQ_SENT },
		[CM_TIMED_OUT] = TO(CM_TIMEWAIT),
	},
	[CM_DREQ_RCVD] = {
		[CM_SEND(CM_DREP)] = TO(CM_TIMEWAIT),
		[CM_SEND(CM_DREQ)] = { CM_ANSWER_DREQ, CM_TIMEWAIT },
		[CM_GOT(CM_DREQ)] = { CM_REPEAT_ANSWER, CM_DREQ_RCVD },
	},
	[CM_TIMEWAIT] = {
		[CM_SEND(CM_DREP)] = { CM_NOTHING, CM_TIMEWAIT }, /* After CM_ANSWER_DREQ. */
		[CM_GOT(CM_REQ)] = { CM_REPEAT_ANSWER, CM_TIMEWAIT },
		[CM_GOT(CM_DREQ)] = { CM_REPEAT_ANSWER, CM_TIMEWAIT },
		[CM_TIMEWAIT_ENDED] = TO(CM_CLOSED),
	},
	[CM_SIDR_SENT] = {
		[CM_GOT(CM_SIDR_REP)] = TO(CM_CLOSED),
		[CM_TIMED_OUT] = TO(CM_CLOSED),
	},
	[CM_SIDR_RCVD] = {
		[CM_SEND(CM_SIDR_REP)] = TO(CM_CLOSED),
	},
	[CM_CLOSED] = {
		[CM_GOT(CM_REQ)] = { CM_REPEAT_ANSWER, CM_CLOSED },
		[CM_GOT(CM_REP)] = { CM_REPEAT_ANSWER, CM_CLOSED },
		[CM_GOT(CM_DREQ)] = { CM_REPEAT_ANSWER, CM_CLOSED },
		[CM_GOT(CM_SIDR_REQ)] = { CM_REPEAT_ANSWER, CM_CLOSED },
	},
};
/* clang-format on */

struct cm_step cm_step(enum cm_state state, unsigned int input)
{
	return steps[state][input];
}

const char *cm_state_name(enum cm_state state)
{
	static const char *const names[CM_STATE_COUNT] = {
		[CM_NEW] = "new",
		[CM_REQ_SENT] = "REQ sent",
		[CM_REQ_RCVD] = "REQ received",
		[CM_REP_SENT] = "REP sent",
		[CM_REP_RCVD] = "REP received",
		[CM_ESTABLISHED] = "established",
		[CM_LAP_SENT] = "LAP sent",
		[CM_LAP_RCVD] = "LAP received",
		[CM_LAP_CROSSED] = "LAP sent and received",
		[CM_DREQ_QUEUED] = "DREQ queued",
		[CM_DREQ_SENT] = "DREQ sent",
		[CM_DREQ_RCVD] = "DREQ received",
		[CM_TIMEWAIT] = "time-wait",
		[CM_SIDR_SENT] = "SIDR_REQ sent",
		[CM_SIDR_RCVD] = "SIDR_REQ received",
		[CM_CLOSED] = "closed",
	};

	return names[state];
}

bool cm_state_awaits_answer(enum cm_state state)
{
	return steps[state][CM_TIMED_OUT].effect != CM_INVALID;
}

/* A REQ, which is type 0, answers nothing. */
static const enum cm_type answers[CM_TYPE_COUNT] = {
	[CM_REQ] = CM_REP, [CM_REP] = CM_RTU,		[CM_DREQ] = CM_DREP,
	[CM_LAP] = CM_APR, [CM_SIDR_REQ] = CM_SIDR_REP,
};

bool cm_type_needs_answer(enum cm_type type)
{
	return answers[type] != CM_REQ;
}

bool cm_state_owes_answer(enum cm_state state, enum cm_type type)
{
	return cm_type_needs_answer(type) &&
	       steps[state][CM_SEND(answers[type])].effect == CM_PLAIN;
}
