/* Two ports of one manager in virtual time, an owner on each that follows a script, and a wire. */
#pragma once

#include <string.h>

#include "cm/cm.h"
#include "lib/sim_wire.h"
#include "unit/unit.h"

#define SIM_SERVICE 0x1234
#define SIM_LATENCY_NS NS_PER_US
#define SIM_MAX_RETRIES 15

enum fault {
	FAULT_NONE,
	FAULT_LOSE,
	FAULT_DUPLICATE,
	FAULT_DUPLICATE_LATE, /* The copy comes when all else has been said. */
	FAULT_CROSS, /* The message waits until those that follow it at once have passed. */
	FAULT_COUNT,
};

enum {
	ACTIVE,
	PASSIVE
};

/*
 * A script is a list such as "REQ:MRA+REP DREQ:DREP": on the first event, send these messages. The
 * events are the messages, "start", "timeout", "timewait" and "data"; "die" releases the
 * connection. A rule applies once.
 */
struct side {
	struct cm_port port;
	struct cm_address address;
	struct cm_conn *conn;
	char script[128];
	char events[256];
	uint32_t qpn;
	struct sim *sim;
	struct sim_wire wire; /* To the other side. */
};

struct sim {
	struct cm cm;
	struct side sides[2];
	uint64_t now_ns;

	unsigned int sent;
	unsigned int sent_by_type[CM_TYPE_COUNT];
	struct mad last_sent;
	enum fault faults[64]; /* For each message in the order of sending. */
	bool is_cut;
	bool peers_are_local;
	bool answers_for_owners;
};

static inline struct sim_fate sim_decide(struct sim_wire *wire, const struct sim_frame *frame)
{
	static const struct sim_fate fates[FAULT_COUNT] = {
		[FAULT_LOSE] = { .is_lost = true },
		[FAULT_DUPLICATE] = { .is_duplicated = true },
		[FAULT_DUPLICATE_LATE] = { .is_duplicated = true, .copy_late_ns = NS_PER_MS },
		[FAULT_CROSS] = { .late_ns = 19 * SIM_LATENCY_NS },
	};
	struct sim *sim = container_of(wire, struct side, wire)->sim;
	enum fault fault = sim->sent < ARRAY_SIZE(sim->faults) ? sim->faults[sim->sent] : 0;

	return fates[sim->is_cut ? FAULT_LOSE : fault];
}

static inline void sim_transmit(struct cm *cm, const struct cm_port *port,
				const struct cm_address *to, const struct mad *mad)
{
	struct sim *sim = container_of(cm, struct sim, cm);
	struct cm_message message;

	assert_true(cm_message_decode(&message, mad));
	assert_int_equal(to->lid, sim->sides[!port->index].address.lid);
	sim_wire_send_mad(&sim->sides[port->index].wire, mad);
	sim->sent++;
	sim->sent_by_type[message.type]++;
	sim->last_sent = *mad;
}

/* Also loses what is in flight. */
static inline void sim_cut(struct sim *sim)
{
	sim->is_cut = true;
	sim_wire_clear(&sim->sides[ACTIVE].wire);
	sim_wire_clear(&sim->sides[PASSIVE].wire);
}

static inline int sim_send(struct sim *sim, int who, enum cm_type type)
{
	struct side *side = &sim->sides[who];
	struct cm_message message = {
		.type = type,
		.service_id = SIM_SERVICE,
		.qpn = side->qpn,
		.status = type == CM_REJ ? CM_REJ_CONSUMER : 0,
		.mtu = 3,
		.max_cm_retries = SIM_MAX_RETRIES,
		.remote_cm_response_timeout = 20,
		.local_cm_response_timeout = 20,
		.service_timeout = 20,
		.primary.ack_timeout = 14,
	};

	if (type == CM_REQ || type == CM_SIDR_REQ) {
		side->conn = cm_conn_create(&sim->cm, &side->port, &sim->sides[!who].address, side);
		side->conn->answers_for_owner = sim->answers_for_owners;
		cm_conn_set_retries(side->conn, NS_PER_S, SIM_MAX_RETRIES);
	}
	return cm_send(&sim->cm, side->conn, &message, sim->now_ns);
}

static inline void sim_release(struct sim *sim, int who)
{
	if (sim->sides[who].conn)
		cm_conn_release(&sim->cm, sim->sides[who].conn, sim->now_ns);
	sim->sides[who].conn = NULL;
}

static inline void sim_act(struct sim *sim, int who, const char *action)
{
	if (!strcmp(action, "die")) {
		sim_release(sim, who);
		return;
	}
	for (enum cm_type type = 0; type < CM_TYPE_COUNT; type++) {
		if (!strcmp(action, cm_type_name(type))) {
			assert_int_equal(sim_send(sim, who, type), 0);
			return;
		}
	}
	fail_msg("no such action: %s", action);
}

static inline void sim_follow_script(struct sim *sim, int who, const char *event)
{
	char pattern[32], actions[64], *rest, *rule;

	snprintf(pattern, sizeof(pattern), " %s:", event);
	rule = strstr(sim->sides[who].script, pattern);
	if (!rule)
		return;
	rule[1] = '-';
	rule += strlen(pattern);
	snprintf(actions, sizeof(actions), "%.*s", (int)strcspn(rule, " "), rule);
	for (char *action = strtok_r(actions, "+", &rest); action;
	     action = strtok_r(NULL, "+", &rest))
		sim_act(sim, who, action);
}

static inline void sim_note(struct side *side, const char *event)
{
	size_t used = strlen(side->events);

	snprintf(side->events + used, sizeof(side->events) - used, "%s%s", used ? " " : "", event);
}

static inline void sim_report(struct cm *cm, struct cm_conn *conn, unsigned int input,
			      const struct mad *mad)
{
	static const char *const names[CM_INPUT_COUNT] = {
		[CM_DATA_ARRIVED] = "data",
		[CM_TIMED_OUT] = "timeout",
		[CM_TIMEWAIT_ENDED] = "timewait",
	};
	const char *event = input < CM_TYPE_COUNT ? cm_type_name(input) : names[input];
	struct sim *sim = container_of(cm, struct sim, cm);

	sim_note(conn->owner, event);
	sim_follow_script(sim, conn->port->index, event);
}

/* A side takes one request. It is told of it by sim_deliver(), outside the manager's call. */
static inline int sim_request(struct cm *cm, struct cm_conn *conn, const struct cm_message *message)
{
	struct sim *sim = container_of(cm, struct sim, cm);
	struct side *side = &sim->sides[conn->port->index];

	if (!side->script[1] || side->conn || side->events[0])
		return message->type == CM_REQ ? CM_REJ_INVALID_SERVICE_ID : CM_SIDR_UNSUPPORTED;
	side->conn = conn;
	conn->owner = side;
	conn->answers_for_owner = sim->answers_for_owners;
	return 0;
}

static inline const struct cm_port *sim_local_peer(struct cm *cm, const struct cm_conn *conn)
{
	struct sim *sim = container_of(cm, struct sim, cm);

	return sim->peers_are_local && !sim->is_cut ? &sim->sides[!conn->port->index].port : NULL;
}

static inline void sim_deliver(struct sim *sim, int to, const struct mad *mad)
{
	struct side *side = &sim->sides[to];
	bool had_conn = side->conn;

	cm_receive(&sim->cm, &side->port, &sim->sides[!to].address, mad, sim->now_ns);
	if (!had_conn && side->conn)
		sim_report(&sim->cm, side->conn,
			   side->conn->state == CM_REQ_RCVD ? CM_GOT(CM_REQ) : CM_GOT(CM_SIDR_REQ),
			   mad);
}

static inline void sim_arrive(struct sim_wire *wire, const struct sim_frame *frame)
{
	struct side *from = container_of(wire, struct side, wire);

	sim_deliver(from->sim, !from->port.index, &frame->mad);
}

static inline void sim_init(struct sim *sim, const char *active, const char *passive)
{
	static const struct cm_ops ops = { .transmit = sim_transmit,
					   .request = sim_request,
					   .report = sim_report,
					   .local_peer = sim_local_peer };

	memset(sim, 0, sizeof(*sim));
	cm_init(&sim->cm, &ops, UINT32_MAX - 1);
	for (int who = ACTIVE; who <= PASSIVE; who++) {
		struct side *side = &sim->sides[who];

		side->port = (struct cm_port){ .ca_guid = 0x100 + who, .index = (uint16_t)who };
		side->address.lid = (uint16_t)(1 + who);
		side->address.gid.s6_addr[15] = (uint8_t)(1 + who);
		side->qpn = 0x10 + who;
		side->sim = sim;
		side->wire = (struct sim_wire){ .now_ns = &sim->now_ns,
						.decide = sim_decide,
						.deliver = sim_arrive,
						.latency_ns = SIM_LATENCY_NS };
		sim_wire_init(&side->wire);
		snprintf(side->script, sizeof(side->script), " %s", who ? passive : active);
	}
}

/* Runs until nothing is left to happen before @end_ns. */
static inline void sim_run_until(struct sim *sim, uint64_t end_ns)
{
	struct sim_wire *out = &sim->sides[ACTIVE].wire, *back = &sim->sides[PASSIVE].wire;

	for (;;) {
		uint64_t arrival_ns = min_u64(sim_wire_next_ns(out), sim_wire_next_ns(back));
		uint64_t next_ns = min_u64(arrival_ns, cm_deadline_ns(&sim->cm));

		if (next_ns >= end_ns)
			return;
		sim->now_ns = next_ns;
		if (!sim_wire_deliver(out) && !sim_wire_deliver(back))
			assert_true(cm_run_timer(&sim->cm, sim->now_ns));
	}
}

static inline void sim_run_for(struct sim *sim, uint64_t duration_ns)
{
	uint64_t end_ns = sim->now_ns + duration_ns;

	sim_run_until(sim, end_ns);
	sim->now_ns = end_ns;
}

/* Whatever has happened, nothing may be left once the owners have gone and time has passed. */
static inline void sim_finish(struct sim *sim)
{
	sim_release(sim, ACTIVE);
	sim_release(sim, PASSIVE);
	sim_run_until(sim, NEVER);
	sim_release(sim, PASSIVE);
	sim_run_until(sim, NEVER);
	assert_true(list_empty(&sim->cm.conns));
	assert_int_equal(sim->cm.remote_ids.count + sim->cm.remote_qpns.count, 0);
	cm_destroy(&sim->cm);
}
