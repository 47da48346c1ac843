/*
 * Why a peer within the fabric does not answer. The checker asks when a request has failed, and
 * `verbena status` while one waits. Each knows the peer from a table of its own, and has its own
 * names for the answer.
 */
#pragma once

#include "control/shared/directory.h"

/* In words. @breaks is not 0, and @to may be OUTSIDE_FABRIC. */
const char *silence_explain_path(const struct directory *directory, unsigned int breaks,
				 uint32_t from, uint32_t to);

struct peer_qp {
	bool exists;
	bool has_failed;
	bool is_receiving; /* It is in RTR or a later state. */
	uint32_t peer_qpn; /* 0 if it is connected to none. */
};

enum silence {
	SILENCE_UNEXPLAINED,
	SILENCE_NO_SUCH_QP,
	SILENCE_OTHER_PEER,
	SILENCE_FAILED,
	SILENCE_NOT_READY,
};

/* What keeps @peer from answering the QP @qpn, whose packets do reach its process. */
enum silence silence_of_peer(struct peer_qp peer, uint32_t qpn);
