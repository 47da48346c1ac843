/* Takes a QP's outgoing packets to the process that has their destination. */
#pragma once

#include "control/shared/view.h"
#include "link/ring/ring_pair.h"
#include "transport/transport.h"
#include "wire/tally.h"

struct engine;
struct qp;

/* The packet between route_begin() and route_end(). */
struct outgoing {
	struct ring_pair *pair; /* NULL if it is in `scratch`, or goes by UDP. */
	uint32_t length;
	struct tally tally;
	struct ring_pair *full_pair; /* The one that made route_begin() return NULL, if any did. */
	bool is_udp;

	/* A packet for a multicast group, or for nobody. */
	struct packet packet;
	uint8_t scratch[RING_MAX_PAYLOAD];
};

/* The link that a connection uses, and how to tell quickly that it still does. */
struct track {
	struct ring_pair *pair; /* NULL if that is not known. */
	const _Atomic uint8_t *their_lane;
	uint32_t closings; /* As in struct rings. */
};

/* Where a QP's packets went. */
struct trail {
	struct track track;
	struct place packet; /* The last of any kind. */
	struct place request; /* Nowhere, if it was lost. */
	bool to_guest; /* See xrc.h. */
};

/* Three of struct transport_ops. */
void *route_begin(struct transport *transport, const struct packet *packet,
		  const struct ibv_ah_attr *destination);
void route_end(struct transport *transport);
bool route_directly(struct transport *transport, const struct send_wqe *wqe);

/* Opens the link that a connection will need. A destination that does not exist is no error. */
int route_prepare(struct qp *qp, const struct ibv_qp_attr *attr);

/* Whether @qp takes packets that come by @link. It logs why not, and remembers a yes. */
bool route_admit(struct qp *qp, const struct ring_pair *pair);

/* The process to which an XRC request for @srqn goes, or 0 if that is the target QP's own. */
uint32_t route_srq_owner(const struct qp *qp, uint32_t srqn);

/* The link to the process that has @number, which it opens if need be, or NULL. */
struct ring_pair *route_link_to(struct engine *engine, uint32_t number);
/* What the process at the far end of @link publishes about its QP @number. */
struct view_qp route_peer_view(const struct engine *engine, const struct ring_pair *pair,
			       uint32_t number);
uint16_t route_peer_pkey_index(const struct engine *engine, const struct ring_pair *pair,
			       uint32_t number);

/* The main link to a connected QP's peer, or NULL if none is open. */
struct ring_pair *route_peer_pair(const struct qp *qp);

/* Whether a live peer has yet to consume, or to answer, the QP's last request. */
bool route_answer_may_come(const struct qp *qp);
