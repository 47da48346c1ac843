#include "device/barrier.h"

#include "base/log.h"
#include "device/queues/qp.h"

/* Whether QP @number will fail as soon as its process reads its mail. */
static bool is_doomed(const struct directory *directory, uint32_t process, uint32_t host,
		      const struct process_view *view, uint32_t number)
{
	const struct qp_orders *orders = &directory->orders[process_slot(process)];
	uint32_t next = view->orders_obeyed;

	for (int i = 0; i < MAX_ORDERS && next != orders->issued; i++) {
		if (orders->numbers[next++ % MAX_ORDERS] == number)
			return true;
	}
	return view->events_seen[PORT_EVENT_FATAL] !=
	       directory->hosts[host].events[PORT_EVENT_FATAL];
}

static const char *find_order(const struct engine *engine, uint32_t qpn, struct block_owner owner,
			      uint32_t number)
{
	const struct session *session = &engine->session;
	const struct ring_pair *pair = rings_find(&engine->rings, owner.process);

	if (is_doomed(session->directory, session->self.process, session->self.host, session->view,
		      qpn))
		return "`verbena fault` has failed this QP";
	if (pair && is_doomed(session->directory, pair->peer, pair->host, pair->view, number))
		return "`verbena fault` has failed the peer's QP";
	return NULL;
}

static const char *explain(const struct engine *engine, unsigned int path_breaks, uint32_t host)
{
	const struct directory_host *own = session_host(&engine->session);
	unsigned int outages =
		host < MAX_HOSTS ? engine->session.directory->hosts[host].outages : 0;

	if (own->outages & OUTAGE_CABLE)
		return "`verbena fault` has taken this host's link down";
	if (outages & OUTAGE_POWER)
		return "`verbena fault` has cut the power of the peer's host";
	if (outages & OUTAGE_CABLE)
		return "`verbena fault` has taken the peer's link down";
	if (path_breaks & PATH_BREAK_PARTITION)
		return "`verbena fault` has partitioned the two hosts";
	if (path_breaks & (PATH_BREAK_SOURCE_DOWN | PATH_BREAK_TARGET_DOWN))
		return own->state == IBV_PORT_ACTIVE ? "the peer's port is not active" :
						       "this host's port is not active";
	return "the subnet's switches have no route between the two hosts";
}

/* A number that nobody has is on no host, and so only our own port is on the way there. */
static struct block_owner locate(const struct engine *engine, struct block_owner owner)
{
	if (!owner.process && owner.host != OUTSIDE_FABRIC)
		owner.host = (uint16_t)engine->session.self.host;
	return owner;
}

static const char *find(const struct qp *qp, unsigned int path_breaks, struct block_owner owner,
			uint32_t number)
{
	if (path_breaks & ~PATH_BREAK_ORDERS)
		return explain(qp->engine, path_breaks, owner.host);
	return path_breaks ? find_order(qp->engine, qp->numbered.number, owner, number) : NULL;
}

static unsigned int path_breaks_to(const struct engine *engine, uint32_t host)
{
	return directory_path_breaks(engine->session.directory, engine->session.self.host, host);
}

bool path_break_stops(const struct qp *qp, struct block_owner owner, uint32_t number)
{
	const char *reason;

	owner = locate(qp->engine, owner);
	reason = find(qp, path_breaks_to(qp->engine, owner.host), owner, number);
	if (reason)
		log_fault(RULE_PATH_DOWN, qp->numbered.number, "lost a packet for qp 0x%x: %s",
			  number, reason);
	return reason;
}

bool path_break_stops_multicast(const struct qp *qp, const struct ring_pair *pair)
{
	const struct block_owner member = { .process = pair->peer, .host = pair->host };

	return find(qp, path_breaks_to(qp->engine, pair->host), member, MULTICAST_QPN);
}

const char *path_break_find_to_peer(const struct qp *qp)
{
	const struct session *session = &qp->engine->session;
	uint32_t number = qp->transport.attr.dest_qp_num;
	struct block_owner owner =
		locate(qp->engine,
		       qp->remote ? OWNER_OUTSIDE : directory_owner(session->directory, number));
	unsigned int back =
		directory_path_breaks(session->directory, owner.host, session->self.host);

	return find(qp, path_breaks_to(qp->engine, owner.host) | back, owner, number);
}
