/*
 * A host's UDP port. The agent binds a socket for QP 1 and one for each process, all in one
 * SO_REUSEPORT group, and a filter steers by the destination QP number. So no data passes through
 * the agent. The processes make the sockets, which thereby belong to their network namespace.
 *
 * A copy of each socket also waits, unread, in the queue of a Unix socket that every process of the
 * host has. So the group keeps its order when the agent dies, and the next agent finds it there.
 */
#pragma once

#include "agent/fabric/process.h"
#include "wire/mad.h"

int serve_roce_port(struct call *call);
int serve_roce_restore(struct call *call);
int serve_roce_socket(struct call *call);

/* To be called when a process of @host has taken QP numbers. */
void roce_port_steer(const struct host *host);
/* Takes back the socket of a process that has ended. The port closes soon after the last. */
void roce_port_release(struct process *process);
/* Takes any host. */
void roce_port_close(struct host *host);

/* Sends a MAD to QP 1 at @address, unless @host has no open port. */
void roce_port_send(const struct host *host, const struct in6_addr *address, const struct mad *mad,
		    bool is_corrupt);
