/*
 * Two machines in virtual time. Each has a connection manager, and an end of each connection: the
 * real transport, and a program that follows the plan and tells the model what it sees.
 */
#pragma once

#include <stdio.h>

#include "cm/cm.h"
#include "lib/sim_wire.h"
#include "model.h"

struct event {
	struct deadline deadline;
	void (*happen)(struct event *event);
};

struct end {
	struct machine *machine;
	unsigned int connection;
	const struct program *program;
	struct transport transport;
	struct sim_link link;
	struct recv_queue rq;
	struct memory_key region;

	struct cm_conn *conn;
	struct cm_message peers_message; /* The peer's REQ or REP. */
	bool is_dead;
	bool has_told_of_data;

	struct event turn, tick, answer, post_send, post_receive, mishap;
	struct model model;
	struct memory memory;
};

struct machine {
	enum side side;
	struct cm cm;
	struct cm_port port;
	struct cm_address address;
	struct event cm_timer;
	struct key_table keys;
	struct memory_key pool_region;
	struct congestion path;
	struct end ends[MAX_CONNECTIONS];

	struct sim_wire wire; /* To the other machine. */
	struct event arrival;
};

/* X(CONSTANT, text): what the schedules must have come across, if there were many. */
#define SIGHTS(X)                                         \
	X(SUCCESS, "requests succeeded")                  \
	X(FLUSH, "requests flushed")                      \
	X(REFUSAL, "requests refused")                    \
	X(RETRIES_OUT, "out of retries")                  \
	X(RNR_RETRIES_OUT, "out of RNR retries")          \
	X(FAST_SEND, "packets sent by the fast path")     \
	X(FAST_RECEIVE, "packets taken by the fast path") \
	X(RETRANSMISSION, "retransmissions")              \
	X(RNR_NAK, "RNR NAKs")                            \
	X(UC_MESSAGE, "UC messages received")             \
	X(UD_MESSAGE, "UD messages received")             \
	X(UNRELIABLE_DROP, "UC and UD packets dropped")   \
	X(ESTABLISHED, "established by an RTU")           \
	X(ESTABLISHED_BY_DATA, "established by data")     \
	X(REJECTED, "rejected")                           \
	X(UNREACHABLE, "CM timeouts")                     \
	X(DISCONNECTED, "disconnected")

enum sight {
#define X(constant, text) SIGHT_##constant,
	SIGHTS(X)
#undef X
	SIGHT_COUNT
};

extern struct world {
	uint64_t random;
	uint64_t now_ns;
	struct plan plan;
	struct deadlines events;
	struct machine machines[SIDES];
	unsigned int faults;
	bool is_traced;
	bool shuns_fast_path;
	uint64_t digest; /* Of every packet, and when it left. */
	uint64_t sights[SIGHT_COUNT];
} world;

/* The transport takes a time of 0 for none. */
#define START_NS NS_PER_S

#define trace(format, ...)                                                            \
	(unlikely(world.is_traced) ?                                                  \
		 (void)printf("# %12.3f us  " format "\n",                            \
			      (double)(world.now_ns - START_NS) / 1e3, __VA_ARGS__) : \
		 (void)0)

static inline void event_at(struct event *event, uint64_t time_ns)
{
	if (time_ns == NEVER)
		deadline_cancel(&world.events, &event->deadline);
	else
		deadline_set(&world.events, &event->deadline, time_ns);
}

static inline void event_after(struct event *event, uint64_t delay_ns)
{
	event_at(event, world.now_ns + delay_ns);
}

static inline struct machine *other_machine(const struct machine *machine)
{
	return &world.machines[!machine->side];
}

static inline struct end *other_end(const struct end *end)
{
	return &other_machine(end->machine)->ends[end->connection];
}

static inline struct end *end_of(struct transport *transport)
{
	return container_of(transport, struct end, transport);
}

/* network.c */
void network_open(struct machine *machine);
void network_send_mad(struct cm *cm, const struct cm_port *port, const struct cm_address *to,
		      const struct mad *mad);

/* fast_path.c: the transport's two calls, by the path that `shuns_fast_path` says. */
void qp_receive(struct transport *transport, const struct arrival *arrival);
enum transmit_result qp_transmit(struct transport *transport, uint32_t budget);

/* queue_pair.c */
void qp_open(struct end *end);
/* Takes the QP to RTS with what the CM has told it. */
void qp_connect(struct end *end);
void qp_start_sending(struct end *end);
void qp_break(struct end *end);
/* Gives it a turn soon. */
void qp_wake(struct end *end);

/* connection.c */
extern const struct cm_ops connection_ops;
void connection_open(struct end *end);
void connection_disconnect(struct end *end);
void connection_die(struct end *end);
void connection_note_data(struct end *end);
