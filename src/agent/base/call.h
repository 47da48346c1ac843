/* A client, and one request of its. */
#pragma once

#include "agent/base/state.h"
#include "control/protocol/message.h"

struct agent_client {
	struct watch watch;
	struct list node;
	struct agent *agent;
	pid_t pid;
	struct process *process; /* NULL until it joins. */
	struct host *host; /* The last that it has named, or NULL. */
	uint32_t rail_set; /* The ports of that host that it has named. */
};

/*
 * One request and its reply. The handler finds the request's size and descriptors checked, and
 * returns 0 or what refuse() returned. Afterwards the request's descriptors are closed, except
 * those that it replaced with -1. The reply's descriptors stay open.
 */
struct call {
	struct agent *agent;
	struct agent_client *client;
	struct message request;
	struct message reply;
	int fd_to_close; /* One that the handler made only for the reply. */
};

/* Puts the reason in the reply, and returns @error. */
#define refuse(call, error, ...)                 \
	__extension__({                          \
		int refused_with = (error);      \
                                                 \
		call_explain(call, __VA_ARGS__); \
		refused_with;                    \
	})

void call_explain(struct call *call, const char *format, ...) PRINTF_LIKE(2, 3);
