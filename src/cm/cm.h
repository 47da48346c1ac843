/*
 * The InfiniBand connection manager, for any number of ports. It makes no system call and reads no
 * clock: its user hands it MADs and the time, and carries the MADs that it sends.
 */
#pragma once

#include "base/deadlines.h"
#include "base/hashmap.h"
#include "base/list.h"
#include "cm/state.h"

/* Those in time-wait count too. Beyond this, requests are dropped, and their senders retry. */
#define CM_MAX_CONNECTIONS (1 << 20)

/* What our own MRAs ask for: about a minute. */
#define CM_SERVICE_TIMEOUT 24

struct cm_port {
	uint64_t ca_guid;
	uint16_t index; /* Differs for each port of one manager. */
};

/* A port that MADs go to or come from. A LID of 0 leaves it to the GID. */
struct cm_address {
	struct in6_addr gid;
	uint16_t lid;
	uint16_t pkey; /* The partition in which they travel. 0 is the default one. */
};

/* One connection, or one SIDR exchange. The manager allocates it, and it can outlive its owner. */
struct cm_conn {
	void *owner; /* NULL once released. */
	/*
	 * If the peer has to repeat itself, answer for the owner: a REQ or a REP with an MRA, and a
	 * DREQ with a DREP.
	 */
	bool answers_for_owner;

	/* The owner may read the rest. */
	enum cm_state state;
	const struct cm_port *port;
	struct cm_address peer;
	uint64_t service_id;
	uint64_t remote_guid;
	uint32_t local_id;
	uint32_t remote_id;
	uint32_t local_qpn;
	uint32_t remote_qpn;
	bool is_xrc;

	uint8_t response_timeout;
	uint8_t ack_timeout;
	uint8_t max_retries;
	uint8_t retries_left;
	bool got_mra;
	uint64_t retry_ns;
	struct deadline timer;

	uint32_t transactions; /* How many we have begun. */
	uint64_t setup_tid; /* Of the REQ or SIDR_REQ, and so of all that answers it. */
	uint64_t peer_tid; /* Of the peer's latest LAP or DREQ. */
	bool got_lap;

	/* The message that awaits an answer, and our latest answer, each for sending again. */
	enum cm_type request_type;
	uint64_t request_tid;
	struct mad request;
	bool has_answer;
	enum cm_type answer_type;
	uint64_t answer_tid;
	struct mad answer;
	uint8_t *queued_dreq_data;

	struct list node;
	struct hashmap_node by_local_id;
	struct hashmap_node by_remote_id;
	struct hashmap_node by_remote_qpn;
};

struct cm;

struct cm_ops {
	/* Must not call into the manager: a MAD for one of its own ports waits in a queue. */
	void (*transmit)(struct cm *cm, const struct cm_port *port, const struct cm_address *to,
			 const struct mad *mad);
	/* May be NULL. Offered each MAD of @conn's first, and returns true if it has taken it. */
	bool (*intercept)(struct cm *cm, const struct cm_conn *conn, const struct mad *mad);

	/*
	 * A REQ or a SIDR_REQ has made @conn. Either sets its owner, may send an MRA and returns 0,
	 * or returns the reason or the SIDR status with which to refuse it. A negative errno drops
	 * the message, so that the peer will send it again.
	 */
	int (*request)(struct cm *cm, struct cm_conn *conn, const struct cm_message *message);

	/*
	 * Tells the owner of an input: CM_GOT() and its @mad, CM_TIMED_OUT and the @mad that went
	 * unanswered, or another, with NULL. The owner may send, or release @conn.
	 */
	void (*report)(struct cm *cm, struct cm_conn *conn, unsigned int input,
		       const struct mad *mad);

	/*
	 * The port of this same manager that @conn's messages reach, or NULL. While an owner there
	 * has our message before it, however slow it is, our retries do not run out.
	 */
	const struct cm_port *(*local_peer)(struct cm *cm, const struct cm_conn *conn);
};

struct cm {
	const struct cm_ops *ops;
	uint32_t last_id;
	struct list conns;
	struct hashmap local_ids;
	struct hashmap remote_ids;
	struct hashmap remote_qpns;
	struct deadlines timers;
	uint64_t retransmissions;
	uint64_t drops; /* Messages that were malformed, misdirected or out of turn. */
};

/* @seed keeps communication IDs apart from those of an earlier manager. */
void cm_init(struct cm *cm, const struct cm_ops *ops, uint32_t seed);
/* Frees every connection, and sends nothing. */
void cm_destroy(struct cm *cm);

/* Frees every connection of @port, and sends nothing. Their owners must have let go of them. */
void cm_forget_port(struct cm *cm, const struct cm_port *port);

/* Returns NULL if memory or the limit does not allow another. */
struct cm_conn *cm_conn_create(struct cm *cm, const struct cm_port *port,
			       const struct cm_address *peer, void *owner);
/*
 * Goes on with a connection from the bytes of an earlier manager's, and repeats the message that
 * awaits an answer. Returns NULL if memory is short.
 */
struct cm_conn *cm_conn_restore(struct cm *cm, const struct cm_port *port,
				const struct cm_conn *saved, void *owner, uint64_t now_ns);
/* Its messages now leave from @port, for @peer, in the same partition. */
void cm_conn_migrate(struct cm_conn *conn, const struct cm_port *port,
		     const struct cm_address *peer);
/* The owner is gone. The peer gets a REJ, a DREQ or a DREP, as the state requires. */
void cm_conn_release(struct cm *cm, struct cm_conn *conn, uint64_t now_ns);

/* For a SIDR_REQ, which has no field for them. Others take them from the REQ. */
void cm_conn_set_retries(struct cm_conn *conn, uint64_t interval_ns, uint8_t count);

/*
 * Sends @message after filling in what identifies the connection and the transaction. Returns
 * -EINVAL if the state does not allow it.
 */
int cm_send(struct cm *cm, struct cm_conn *conn, struct cm_message *message, uint64_t now_ns);

/* Data has arrived on the QP, which stands in for an RTU. */
void cm_data_arrived(struct cm *cm, struct cm_conn *conn, uint64_t now_ns);

/* Takes any bytes at all. */
void cm_receive(struct cm *cm, const struct cm_port *port, const struct cm_address *from,
		const struct mad *mad, uint64_t now_ns);

/* Runs the earliest timer if it is due, and returns whether it was. */
bool cm_run_timer(struct cm *cm, uint64_t now_ns);

static inline uint64_t cm_deadline_ns(const struct cm *cm)
{
	return deadlines_next_ns(&cm->timers);
}
