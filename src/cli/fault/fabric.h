/*
 * A fabric's hosts and its agent, as `verbena fault` sees them. Each function returns an exit
 * status, after saying why if that is not 0.
 */
#pragma once

#include "control/client/client.h"
#include "control/protocol/fault.h"

struct fabric {
	const struct settings *settings;
	struct client client;
	bool is_running;
	const struct fault_list *list;
	struct fault_reply last_reply;
};

/* The fabric need not be running. It is to be closed even if this fails. */
int fabric_open(struct fabric *fabric, const struct settings *settings);
void fabric_close(struct fabric *fabric);

/* The least that a fault can strike. */
enum scope {
	SCOPE_HOST,
	SCOPE_DEVICE,
	SCOPE_PORT,
};

/* Adds the ports in @word, which has commas between names such as HOST[:DEVICE[:PORT]]. */
int fabric_parse_group(const struct fabric *fabric, char *word, enum scope least,
		       struct host_set *set);
/* Adds all ports of the host on which `verbena run` would put a program, or else the fabric's only
 * one. */
int fabric_choose_host(struct fabric *fabric, struct host_set *set);

int fabric_request(struct fabric *fabric, const struct fault_request *body);
/* Returns once every process that runs has heard of the last request. */
int fabric_await_laggards(struct fabric *fabric);
