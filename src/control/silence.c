#include "control/silence.h"

#include <infiniband/verbs.h>

const char *silence_explain_path(const struct directory *directory, unsigned int breaks,
				 uint32_t from, uint32_t to)
{
	const struct directory_host *own = &directory->hosts[from];
	unsigned int outages = to < MAX_HOSTS ? directory->hosts[to].outages : 0;

	if (own->outages & OUTAGE_CABLE)
		return "`verbena fault` has taken this host's link down";
	if (outages & OUTAGE_POWER)
		return "`verbena fault` has cut the power of the peer's host";
	if (outages & OUTAGE_CABLE)
		return "`verbena fault` has taken the peer's link down";
	if (breaks & PATH_BREAK_PARTITION)
		return "`verbena fault` has partitioned the two hosts";
	if (breaks & (PATH_BREAK_SOURCE_DOWN | PATH_BREAK_TARGET_DOWN))
		return own->state == IBV_PORT_ACTIVE ? "the peer's port is not active" :
						       "this host's port is not active";
	return "the subnet's switches have no route between the two hosts";
}

enum silence silence_of_peer(struct peer_qp peer, uint32_t qpn)
{
	if (peer.has_failed)
		return SILENCE_FAILED;
	if (!peer.is_receiving)
		return peer.exists ? SILENCE_NOT_READY : SILENCE_NO_SUCH_QP;
	return peer.peer_qpn == qpn ? SILENCE_UNEXPLAINED : SILENCE_OTHER_PEER;
}
