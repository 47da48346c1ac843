#include "device/roce.h"

#include <fcntl.h>
#include <string.h>

#include "base/hashmap.h"
#include "base/log.h"
#include "base/shm.h"
#include "device/barrier.h"
#include "device/lookout.h"
#include "device/queues/qp.h"
#include "device/stats/port_counters.h"
#include "device/tap.h"
#include "link/udp/udp.h"

/*
 * Checking before each packet that the descriptor is still ours would cost a system call. Up here,
 * if the host closes it, its own next files do not take the number.
 */
#define HIGH_DESCRIPTOR 900

/*
 * In a ping-pong, sending the ACK before the answer would double the latency. So once the program
 * has answered this many times in a row without polling again, the ACK is held back to share the
 * answer's system call. Failing that it leaves in the next pass, at the latest after a nap.
 */
#define PROMPT_ANSWERS 8

/*
 * A call that sends takes as long as many polls. If it counted for less, a streaming program would
 * seem idle, and the background thread would fight it for the lock.
 */
#define POLLS_PER_STREAMING_CALL 4

#define LAST_ACK_COPIES 2

/* An address outside the fabric, for as long as a QP is connected to it. */
struct remote {
	struct hashmap_node by_gid;
	struct list busy; /* Its place among those whose QPs may be waiting for the window. */
	uint32_t users;
	struct congestion path;
};

struct roce {
	struct engine *engine;
	struct guarded_fd socket;
	struct lookout lookout;
	struct list blocked; /* QPs that wait for room in the socket. */
	struct list busy;
	struct hashmap remotes;

	const struct qp *acknowledger; /* Of the last ACK, until it answers or a pass starts. */
	unsigned int prompt_answers;

	/* Between roce_begin() and roce_end(). */
	uint8_t *datagram; /* If not NULL, where the message that follows the GRH belongs. */
	uint32_t length;
	bool holds_back;

	struct udp udp;
};

static struct engine *engine_of_udp(struct udp *udp)
{
	return container_of(udp, struct roce, udp)->engine;
}

static struct hashmap_key key_of(const union ibv_gid *gid)
{
	return (struct hashmap_key){ gid->global.subnet_prefix, gid->global.interface_id };
}

static void release_ack(struct roce *roce)
{
	struct held_ack *ack = &roce->engine->session.view->held_ack;

	if (ack->is_held) {
		udp_add_held_ack(&roce->udp, ack);
		ack->is_held = false;
	}
}

static void give_up_on_answer(struct roce *roce)
{
	if (roce->acknowledger)
		roce->prompt_answers = 0;
	roce->acknowledger = NULL;
	release_ack(roce);
}

/* Returns true if it holds @packet back. An ACK that stays held follows @packet. */
static bool coalesce(struct roce *roce, const struct qp *qp, const struct packet *packet,
		     const struct in6_addr *address)
{
	struct engine *engine = roce->engine;
	struct held_ack *ack = &engine->session.view->held_ack;
	unsigned int traits = opcode_traits(packet->opcode, SERVICE_RC);

	if (roce->acknowledger == qp && traits & (IS_SEND | IS_WRITE) && traits & IS_FIRST &&
	    traits & IS_LAST) {
		roce->prompt_answers += roce->prompt_answers < PROMPT_ANSWERS;
		roce->acknowledger = NULL;
		return false;
	}
	give_up_on_answer(roce);
	if (!traits || !packet_is_ack(packet) || packet->flags & PACKET_IS_CORRUPT ||
	    aeth_syndrome(packet->aeth) != SYNDROME_ACK)
		return false;
	roce->acknowledger = qp;
	if (roce->prompt_answers < PROMPT_ANSWERS || engine->wakeup.thread_state != THREAD_NAPPING)
		return false;
	ack->destination = *address;
	ack->dest_qpn = packet->dest_qpn;
	ack->psn = packet->psn;
	ack->aeth = packet->aeth;
	ack->traffic_class = qp->transport.attr.ah_attr.grh.traffic_class;
	return true;
}

static struct remote *obtain_remote(struct roce *roce, const union ibv_gid *gid)
{
	struct remote *remote = hashmap_find(&roce->remotes, key_of(gid), struct remote, by_gid);

	if (!remote && (remote = pages_alloc(sizeof(*remote)))) {
		list_init(&remote->busy);
		congestion_init(&remote->path);
		hashmap_add(&roce->remotes, &remote->by_gid, key_of(gid));
	}
	return remote;
}

int roce_connect(struct qp *qp, const union ibv_gid *gid, enum ibv_mtu path_mtu)
{
	struct remote *remote = obtain_remote(qp->engine->roce, gid);

	if (!remote)
		return log_fail(-ENOMEM, "no memory for another RoCE peer");
	remote->users++;
	roce_disconnect(qp);
	qp->remote = remote;
	qp->transport.max_payload = 128U << path_mtu;
	if (transport_is_reliable(&qp->transport))
		pacer_set_path(&qp->transport, &remote->path);
	return 0;
}

void roce_note_waiting(struct qp *qp)
{
	struct remote *remote = qp->remote;

	if (!list_empty(&remote->path.waiting) && !list_linked(&remote->busy))
		list_append(&qp->engine->roce->busy, &remote->busy);
}

/*
 * If a QP's last ACK is lost, its peer asks again in vain once the QP has gone, and fails a request
 * that has succeeded. So on a network that has lost packets, that ACK is repeated first.
 */
static void repeat_last_ack(struct roce *roce, const struct transport *transport)
{
	const struct responder *responder = &transport->responder;
	struct held_ack ack = {
		.dest_qpn = transport->attr.dest_qp_num,
		.psn = psn_add(responder->expected_psn, PSN_MASK),
		.aeth = aeth_make(SYNDROME_ACK, responder->msn),
		.traffic_class = transport->attr.ah_attr.grh.traffic_class,
		.is_held = true,
	};

	if (!transport->pacer.path || !responder->established ||
	    path_break_may_stand(roce->engine, OUTSIDE_FABRIC) ||
	    !view_counter(roce->engine->session.view, COUNTER_RECEIVE_DROPS))
		return;
	memcpy(&ack.destination, transport->attr.ah_attr.grh.dgid.raw, GID_SIZE);
	for (int i = 0; i < LAST_ACK_COPIES; i++) {
		udp_add_held_ack(&roce->udp, &ack);
		udp_flush(&roce->udp);
	}
}

void roce_disconnect(struct qp *qp)
{
	struct remote *remote = qp->remote;

	if (!remote)
		return;
	give_up_on_answer(qp->engine->roce);
	repeat_last_ack(qp->engine->roce, &qp->transport);
	pacer_set_path(&qp->transport, NULL);
	qp->remote = NULL;
	qp->transport.max_payload = RING_MAX_PAYLOAD;
	if (--remote->users)
		return;
	list_remove(&remote->busy);
	hashmap_remove(&qp->engine->roce->remotes, &remote->by_gid);
	pages_free(remote, sizeof(*remote));
}

void *roce_begin(struct qp *qp, const struct packet *packet, const struct ibv_ah_attr *destination)
{
	struct engine *engine = qp->engine;
	struct roce *roce = engine->roce;
	struct packet bare = *packet;
	struct in6_addr address;
	uint8_t *payload;

	memcpy(&address, destination->grh.dgid.raw, GID_SIZE);
	if (packet->flags & PACKET_HAS_GRH)
		bare.length -= GRH_SIZE;
	roce->holds_back = coalesce(roce, qp, packet, &address);
	payload = roce->holds_back ?
			  engine->lanes[0].outgoing.scratch :
			  udp_begin(&roce->udp, &bare, &address, destination->grh.traffic_class);
	roce->datagram = packet->flags & PACKET_HAS_GRH ? payload : NULL;
	roce->length = bare.length;
	return roce->datagram ? engine->lanes[0].outgoing.scratch : payload;
}

void roce_end(struct engine *engine)
{
	struct roce *roce = engine->roce;

	if (roce->datagram)
		memcpy(roce->datagram, engine->lanes[0].outgoing.scratch + GRH_SIZE, roce->length);
	if (roce->holds_back) {
		engine->session.view->held_ack.is_held = true;
	} else {
		udp_end(&roce->udp);
		release_ack(roce);
	}
	engine_count(engine, COUNTER_PACKETS_SENT, 1);
	engine_count(engine, COUNTER_BYTES_SENT, roce->length);
}

void roce_wait_for_room(struct qp *qp)
{
	list_append(&qp->engine->roce->blocked, &qp->schedule.turn);
}

static bool is_for_another(struct udp *udp, uint32_t qpn)
{
	const struct session *session = &engine_of_udp(udp)->session;
	struct block_owner owner = directory_owner(session->directory, qpn);

	return qpn == GSI_QPN || (owner.process && owner.process != session->self.process &&
				  owner.host == session->self.host);
}

/* Returns NULL, or why @qp takes nothing from that sender. */
static const char *mismatch(const struct qp *qp, const struct udp_arrival *arrival)
{
	if (!qp)
		return "it does not exist";
	if (qp->transport.service == SERVICE_UD)
		return NULL;
	if (!qp->remote ||
	    memcmp(qp->transport.attr.ah_attr.grh.dgid.raw, arrival->envelope.ip.sgid, GID_SIZE))
		return "it is not connected to that address";
	return NULL;
}

static void deliver(struct udp *udp, struct udp_arrival *in)
{
	struct engine *engine = engine_of_udp(udp);
	struct qp *qp = qp_find(engine, in->packet.dest_qpn);
	struct arrival arrival = { .packet = in->packet, .payload = in->payload };
	const char *reason = mismatch(qp, in);
	struct in6_addr source;

	if (unlikely(!path_break_admits_outside(engine))) {
		engine_count(engine, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	if (unlikely(engine->is_tapped))
		tap_udp_arrival(qp, in);
	engine_count(engine, COUNTER_PACKETS_RECEIVED, 1);
	engine_count(engine, COUNTER_BYTES_RECEIVED, in->packet.length);
	traffic_count_received(engine_counters(engine), frame_tally(&in->packet, true));
	if (unlikely(reason)) {
		memcpy(&source, in->envelope.ip.sgid, GID_SIZE);
		log_reason("dropped a packet from %s for qp 0x%x: %s", address_text(&source).bytes,
			   in->packet.dest_qpn, reason);
		engine_count(engine, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	/*
	 * On the wire a packet stands for itself alone, so one that is too long had a larger MTU.
	 */
	arrival.packet.mtu_shift = qp->transport.mtu_shift;
	while (in->packet.length > 1U << arrival.packet.mtu_shift)
		arrival.packet.mtu_shift++;
	if (opcode_service(in->packet.opcode) == SERVICE_UD) {
		roce_encode_grh(in->payload - GRH_SIZE, &in->envelope, in->size);
		arrival.payload -= GRH_SIZE;
		arrival.packet.length += GRH_SIZE;
		arrival.packet.flags |= PACKET_HAS_GRH;
	}
	progress_deliver(qp, &arrival);
}

static void count(struct udp *udp, enum counter counter, uint64_t amount)
{
	engine_count(engine_of_udp(udp), counter, amount);
}

/* Gives the QPs that wait for a window their turns, in order, for as long as it is open. */
static void serve_waiting(struct roce *roce)
{
	list_for_each_safe(remote, &roce->busy, struct remote, busy) {
		for (struct transport *next; (next = congestion_next(&remote->path));)
			progress_send(qp_of_transport(next));
		if (list_empty(&remote->path.waiting))
			list_remove(&remote->busy);
	}
}

static void lose_socket(struct roce *roce)
{
	if (roce->udp.socket.fd >= 0)
		log_error("the program has closed the adapter's RoCE socket, descriptor %d",
			  roce->udp.socket.fd);
	roce->udp.socket.fd = -1;
}

bool roce_run(struct engine *engine)
{
	struct roce *roce = engine->roce;
	int received;

	give_up_on_answer(roce);
	received = udp_receive(&roce->udp, &roce->udp.socket);
	if (unlikely(received == -EBADF || received == -ENOTSOCK))
		lose_socket(roce);
	if (received <= 0)
		return false;
	progress_follow_up(engine);
	return true;
}

static bool program_is_streaming(const struct roce *roce)
{
	const struct engine *engine = roce->engine;

	return (udp_has_output(&roce->udp) || !list_empty(&roce->busy)) && !engine->wakeup.leader &&
	       !pthread_equal(pthread_self(), engine->thread);
}

void roce_leave(struct engine *engine)
{
	struct roce *roce = engine->roce;
	bool is_full;

	if (program_is_streaming(roce))
		engine->wakeup.polls += POLLS_PER_STREAMING_CALL;
	serve_waiting(roce);
	if (engine->wakeup.thread_state != THREAD_NAPPING)
		release_ack(roce);
	is_full = udp_has_output(&roce->udp) && !udp_flush(&roce->udp);
	if (!is_full)
		list_splice(&engine->lanes[0].progress.ready, &roce->blocked);
	lookout_post(&roce->lookout, is_full);
}

/* Returns the descriptor. */
static int obtain_socket(struct session *session)
{
	struct message message;
	int fd = session_offer_socket(session, REQUEST_ROCE_SOCKET, &message, 1);

	if (fd) {
		log_error("cannot get a RoCE socket from fabric '%s': %s", session->settings.fabric,
			  message.body);
		return fd;
	}
	fd = (int)sys_call(fcntl, message.fds[0], F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
	if (fd < 0)
		return message.fds[0];
	message_close_fds(&message);
	return fd;
}

int roce_start(struct engine *engine)
{
	static const struct udp_ops ops = { is_for_another, deliver, count };
	const struct host_spec *host = &engine->session.settings.host;
	int fd = obtain_socket(&engine->session);
	struct roce *roce = fd < 0 ? NULL : pages_alloc(sizeof(*roce));
	int error;

	if (!roce) {
		sys_close(fd);
		return fd < 0 ? fd : log_fail(-ENOMEM, "no memory for the RoCE link");
	}
	roce->engine = engine;
	guarded_fd_adopt(&roce->socket, fd);
	list_init(&roce->blocked);
	list_init(&roce->busy);
	udp_init(&roce->udp, &ops, fd, &host->address, host->netdev.index);
	roce->udp.tap = engine->is_tapped ? tap_udp_departure : NULL;
	error = lookout_start(&roce->lookout, &engine->session, fd);
	if (error) {
		sys_close(fd);
		pages_free(roce, sizeof(*roce));
		return error;
	}
	engine->roce = roce;
	return 0;
}

void roce_disown(struct engine *engine)
{
	guarded_fd_close(&engine->roce->socket);
	guarded_fd_close(&engine->roce->lookout.epoll);
}

void roce_stop(struct engine *engine)
{
	struct roce *roce = engine->roce;
	bool has_stopped = lookout_stop(&roce->lookout);

	roce_disown(engine);
	hashmap_clear(&roce->remotes);
	if (has_stopped)
		pages_free(roce, sizeof(*roce));
	engine->roce = NULL;
}
