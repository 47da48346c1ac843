/*
 * A connection as its program knows it: from what the program has sent, and from the events that it
 * has taken. This answers for the manager, which may be further on. What the program then sends in
 * vain has merely crossed a message of the peer's. All zeroes is a new connection.
 */
#pragma once

#include <infiniband/verbs.h>

#include "cm/state.h"
#include "wire/mad_path.h"

/* How long the adapter may take to acknowledge, as an exponent. */
#define CM_ACK_DELAY 15

struct cm_view {
	enum cm_state state;
	enum cm_type last_request; /* The latest message that wanted an answer. */
	enum ibv_qp_type qp_type;
	struct cm_path primary; /* "Local" is this side. */
	struct cm_path alternate;
	bool alternate_came_later; /* In a LAP. */
	uint32_t remote_qpn;
	uint32_t sq_psn;
	uint32_t rq_psn;
	uint16_t pkey;
	uint8_t mtu;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
};

bool cm_view_allows(const struct cm_view *view, enum cm_type type);
/* Returns -EINVAL, and logs why, if a value of @message or the state does not allow it. */
int cm_view_check(const struct cm_view *view, const struct cm_message *message);
void cm_view_sent(struct cm_view *view, const struct cm_message *message);
/* @message matters only for CM_GOT(). */
void cm_view_told(struct cm_view *view, unsigned int input, const struct cm_message *message);

/*
 * Fills in what takes the QP to @state, with its mask. Returns -EINVAL if that is not known. The
 * ports, and the indexes of the P_Key and the GIDs, are left to the caller.
 */
int cm_view_qp_attr(const struct cm_view *view, uint32_t state, struct ib_uverbs_qp_attr *attr);

/* Returns -EINVAL for a type that cannot be connected. */
int cm_req_set_qp_type(struct cm_message *req, enum ibv_qp_type type);
/* Adapts @rep to an XRC target, which sends nothing. */
void cm_rep_make_xrc(struct cm_message *rep);
/* The type of QP that answers @req. */
enum ibv_qp_type cm_req_qp_type(const struct cm_message *req);

struct cm_path cm_path_from_record(const struct path_record *record);
/* The way back along @path, which a peer has sent. */
struct path_record cm_path_to_record(const struct cm_path *path, uint16_t pkey, uint8_t mtu);
/* The caller keeps those of the path bits that its port has. */
struct ib_uverbs_ah_attr cm_path_ah_attr(const struct cm_path *path);
