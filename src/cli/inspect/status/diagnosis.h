/* Why a program may be stuck, in words. docs/status.md explains each kind. */
#pragma once

#include "cli/inspect/status/snapshot.h"

/* X(CONSTANT, id), with causes before their likely effects. */
#define PROBLEMS(X)                                       \
	X(PROCESS_STOPPED, "process-stopped")             \
	X(PORT_DOWN, "port-down")                         \
	X(PEER_UNREACHABLE, "peer-unreachable")           \
	X(CQ_OVERRUN, "cq-overrun")                       \
	X(QP_FAILED, "qp-failed")                         \
	X(PEER_GONE, "peer-gone")                         \
	X(PEER_STOPPED, "peer-stopped")                   \
	X(PEER_FAILED, "peer-failed")                     \
	X(PEER_NOT_READY, "peer-not-ready")               \
	X(PEER_MISMATCH, "peer-mismatch")                 \
	X(PEER_NO_RECEIVE, "peer-no-receive")             \
	X(NO_RECEIVE, "no-receive")                       \
	X(WRONG_QKEY, "wrong-qkey")                       \
	X(SQ_DRAINED, "sq-drained")                       \
	X(NO_ANSWER, "no-answer")                         \
	X(SQ_UNSIGNALED, "sq-unsignaled")                 \
	X(SQ_FULL, "sq-full")                             \
	X(CQ_EVENT_UNTAKEN, "cq-event-untaken")           \
	X(CQ_NOT_ARMED, "cq-not-armed")                   \
	X(CQ_NOT_DRAINED, "cq-not-drained")               \
	X(CQ_NOT_POLLED, "cq-not-polled")                 \
	X(REQUEST_UNTAKEN, "request-untaken")             \
	X(REQUEST_UNANSWERED, "request-unanswered")       \
	X(REPLY_UNTAKEN, "reply-untaken")                 \
	X(DISCONNECT_UNANSWERED, "disconnect-unanswered") \
	X(CONNECTING, "connecting")

enum problem_kind {
#define X(constant, id) PROBLEM_##constant,
	PROBLEMS(X)
#undef X
	PROBLEM_KINDS,
};

/* Problems of one kind, in one process and with one peer, are folded into the first. */
struct problem {
	enum problem_kind kind;
	const struct process_snapshot *process;
	uint32_t qpn; /* Or 0. */
	uint32_t count;
	char text[320]; /* Needs no escaping. */
};

struct diagnosis {
	struct problem *problems; /* By kind. The caller frees them. */
	size_t count;
};

const char *problem_id(enum problem_kind kind);

/*
 * Unless @earlier is NULL, only what has not moved since then counts. Returns false if memory is
 * short.
 */
bool diagnose(struct diagnosis *diagnosis, const struct snapshot *snapshot,
	      const struct snapshot *earlier);
