#include "link/udp/udp_link.h"

#include <fcntl.h>
#include <string.h>

#include "base/hashmap.h"
#include "base/log.h"
#include "base/shm.h"
#include "link/last_ack.h"
#include "link/path.h"
#include "link/port_counters.h"
#include "link/udp/groups.h"
#include "link/udp/wakeup_thread.h"

/* Up here, the program's own next file does not take the number between our check and our use. */
#define HIGH_DESCRIPTOR 900

/*
 * In a ping-pong, sending the ACK before the answer would double the latency. So once the program
 * has answered this many times in a row without polling again, the ACK is held back to share the
 * answer's system call. Failing that it leaves in the next pass.
 */
#define PROMPT_ANSWERS 8

#define LAST_ACK_COPIES 2
#define REOPEN_NS NS_PER_S

/* An address outside the fabric, for as long as a flow is connected to it. */
struct udp_remote {
	struct hashmap_node by_gid;
	struct list active; /* Its place among those whose flows may be waiting for the window. */
	uint32_t users;
	struct congestion path;
};

struct udp_link {
	struct link link;
	struct session *session;
	struct link_lane *lane;
	struct guarded_fd socket;
	uint64_t reopen_ns; /* When to ask for another socket again, after a failure. */
	struct wakeup_thread *thread;
	struct list blocked; /* Flows that wait for room in the socket. */
	struct list active;
	struct hashmap remotes;
	struct udp_groups groups;

	struct flow *acknowledger; /* Of the last ACK, until it answers or a pass starts. */
	unsigned int prompt_answers;
	struct departure held_ack; /* Its address is NULL if there is none. */

	/* For a payload with a GRH, which the wire does not carry, and for one that is lost. */
	uint8_t outgoing[GRH_SIZE + BTH_MAX_PACKET_SIZE];
	uint8_t incoming[GRH_SIZE + BTH_MAX_PACKET_SIZE];
	struct udp udp;
};

static struct udp_link *link_of(struct link *link)
{
	return container_of(link, struct udp_link, link);
}

static struct udp_link *link_of_udp(struct udp *udp)
{
	return container_of(udp, struct udp_link, udp);
}

/* Returns the descriptor. */
static int obtain_socket(struct session *session)
{
	struct message message;
	int fd = session_send_socket(session, REQUEST_ROCE_SOCKET, &message, 1);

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

static int open_socket(struct udp_link *udp)
{
	int fd = obtain_socket(udp->session);
	int error = fd < 0 ? fd : wakeup_thread_start(udp->session, fd, &udp->thread);

	if (error) {
		sys_close(fd);
		return error;
	}
	guarded_fd_adopt(&udp->socket, fd);
	return 0;
}

static void close_socket(struct udp_link *udp)
{
	if (udp->thread)
		wakeup_thread_stop(udp->thread, &udp->socket);
	udp->thread = NULL;
	guarded_fd_close(&udp->socket);
}

static void watch_groups(struct udp_link *udp)
{
	if (udp->thread && !list_empty(&udp->groups.all))
		wakeup_thread_watch(udp->thread, udp->groups.epoll.fd);
}

/* The program has closed our descriptors. The agent has kept the socket, with what is in it. */
__attribute__((cold)) static int reopen_socket(struct udp_link *udp)
{
	close_socket(udp);
	if (clock_now_ns() < udp->reopen_ns)
		return udp->socket.fd;
	if (open_socket(udp))
		udp->reopen_ns = clock_now_ns() + REOPEN_NS;
	udp_groups_reopen(&udp->groups, &udp->udp);
	watch_groups(udp);
	return udp->socket.fd;
}

static int get_socket(struct udp *udp)
{
	int fd = guarded_fd_get(&link_of_udp(udp)->socket);

	return likely(fd >= 0) ? fd : reopen_socket(link_of_udp(udp));
}

/* Returns where the payload goes in the outbox, or NULL. */
static void *begin(struct udp_link *udp, const struct departure *out)
{
	struct packet bare = out->packet;
	struct in6_addr address;

	memcpy(&address, out->address->grh.dgid.raw, GID_SIZE);
	if (bare.flags & PACKET_HAS_GRH)
		bare.length -= GRH_SIZE;
	return udp_begin(&udp->udp, &bare, &address, out->address->grh.traffic_class,
			 out->address->grh.hop_limit);
}

static void release_ack(struct udp_link *udp)
{
	if (udp->held_ack.address && begin(udp, &udp->held_ack))
		udp_end(&udp->udp);
	udp->held_ack.address = NULL;
}

static void give_up_on_answer(struct udp_link *udp)
{
	if (udp->acknowledger)
		udp->prompt_answers = 0;
	udp->acknowledger = NULL;
	release_ack(udp);
}

/* Returns true if @packet is to be held back. An ACK that stays held follows @packet. */
static bool coalesce(struct udp_link *udp, struct flow *flow, const struct packet *packet)
{
	unsigned int traits = opcode_traits(packet->opcode, SERVICE_RC);

	if (udp->acknowledger == flow && traits & (IS_SEND | IS_WRITE) && traits & IS_FIRST &&
	    traits & IS_LAST) {
		udp->prompt_answers += udp->prompt_answers < PROMPT_ANSWERS;
		udp->acknowledger = NULL;
		return false;
	}
	give_up_on_answer(udp);
	if (!traits || !packet_is_ack(packet) || packet->flags & PACKET_IS_CORRUPT ||
	    aeth_syndrome(packet->aeth) != SYNDROME_ACK)
		return false;
	udp->acknowledger = flow;
	return udp->prompt_answers == PROMPT_ANSWERS && udp->lane->is_polled;
}

static bool reserve(struct link *link, struct flow *flow, struct departure *out)
{
	struct udp_link *udp = link_of(link);

	flow->transport->keys.copy_to_link = NULL;
	out->payload = udp->outgoing;
	out->place = NULL;
	if (unlikely(directory_path_breaks(udp->session->directory, flow->host, OUTSIDE_FABRIC)) &&
	    path_loses(udp->session, flow,
		       (struct path_end){ OWNER_OUTSIDE, out->packet.dest_qpn, NULL }))
		return true;
	out->place = coalesce(udp, flow, &out->packet) ? &udp->held_ack : begin(udp, out);
	if (!out->place && !flow_is_waiting(flow))
		list_append(&udp->blocked, &flow->waiting);
	if (!(out->packet.flags & PACKET_HAS_GRH))
		out->payload = out->place;
	return out->place;
}

static void commit(struct link *link, struct flow *flow, const struct departure *out)
{
	struct udp_link *udp = link_of(link);
	uint32_t skipped = out->packet.flags & PACKET_HAS_GRH ? GRH_SIZE : 0;

	/* The rings count a multicast, since they have it too. */
	if (likely(out->packet.dest_qpn != MULTICAST_QPN))
		port_count_sent(flow->lane->counters, departure_tally(out));
	if (unlikely(!out->place)) {
		flow_count(flow, COUNTER_SEND_DROPS, 1);
		return;
	}
	if (packet_is_ack(&out->packet))
		last_ack_note(udp->session->view, flow, &out->packet);
	if (skipped)
		memcpy(out->place, udp->outgoing + skipped, out->packet.length - skipped);
	if (out->place == &udp->held_ack) {
		udp->held_ack = *out;
	} else {
		udp_end(&udp->udp);
		release_ack(udp);
	}
	if (flow->transport->pacer.path && !list_linked(&flow->remote->active))
		list_append(&udp->active, &flow->remote->active);
	flow_count_packet(flow, out->packet.length - skipped);
}

static bool answer_may_come(struct link *link, const struct flow *flow)
{
	return false;
}

static uint32_t drain(struct link *link, struct flow *flow)
{
	return 0;
}

static void close_flow(struct link *link, struct flow *flow)
{
	struct udp_link *udp = link_of(link);
	struct udp_remote *remote = flow->remote;

	if (!remote)
		return;
	/* Only on a network that has been seen to lose packets. */
	for (int i = 0; i < LAST_ACK_COPIES && flow->last_ack.exists &&
			view_counter(udp->session->view, COUNTER_RECEIVE_DROPS);
	     i++) {
		last_ack_repeat(link, flow);
		udp_flush(&udp->udp);
	}
	give_up_on_answer(udp);
	last_ack_forget(udp->session->view, flow);
	pacer_set_path(flow->transport, NULL);
	flow->remote = NULL;
	flow->transport->fits_mtu = false;
	if (--remote->users)
		return;
	list_remove(&remote->active);
	hashmap_remove(&udp->remotes, &remote->by_gid);
	pages_free(remote, sizeof(*remote));
}

static struct udp_remote *obtain_remote(struct udp_link *udp, const union ibv_gid *gid)
{
	const struct hashmap_key key = { gid->global.subnet_prefix, gid->global.interface_id };
	struct udp_remote *remote = hashmap_find(&udp->remotes, key, struct udp_remote, by_gid);

	if (!remote && (remote = pages_alloc(sizeof(*remote)))) {
		list_init(&remote->active);
		congestion_init(&remote->path);
		hashmap_add(&udp->remotes, &remote->by_gid, key);
	}
	return remote;
}

static int connect_flow(struct link *link, struct flow *flow, const struct ibv_qp_attr *attr)
{
	struct udp_remote *remote = obtain_remote(link_of(link), &attr->ah_attr.grh.dgid);

	if (!remote)
		return log_fail(-ENOMEM, "no memory for another RoCE peer");
	remote->users++;
	close_flow(link, flow);
	flow->remote = remote;
	flow->transport->fits_mtu = true;
	if (transport_is_reliable(flow->transport))
		pacer_set_path(flow->transport, &remote->path);
	return 0;
}

static bool is_for_another(struct udp *udp, uint32_t qpn)
{
	const struct session *session = link_of_udp(udp)->session;
	struct block_owner owner = directory_owner(session->directory, qpn);

	return qpn == GSI_QPN || (owner.process && owner.process != session->self.process &&
				  owner.host == session->self.host);
}

static void count(struct udp *udp, enum counter counter, uint64_t amount)
{
	view_count(link_of_udp(udp)->lane->counters, counter, amount);
}

/* On the wire a packet stands for itself alone, so one that is too long had a larger MTU. */
static uint8_t guess_mtu_shift(struct link_user *user, const struct packet *packet)
{
	const struct flow *flow = user->ops->find_flow(user, packet->dest_qpn);
	uint8_t shift = flow ? flow->transport->mtu_shift : 0;

	while (packet->length > 1U << shift)
		shift++;
	return shift;
}

/* What a host of this fabric sends to a group has come by ring too. Its process may have ended. */
static bool is_echo(const struct directory *directory, const struct udp_arrival *in)
{
	struct block_owner owner = directory_owner(directory, in->packet.src_qpn);

	return !memcmp(&directory->hosts[owner.host].address, in->frame.envelope.ip.sgid, GID_SIZE);
}

static void deliver(struct udp *socket, const struct udp_arrival *in)
{
	struct udp_link *udp = link_of_udp(socket);
	const struct session *session = udp->session;
	struct link_user *user = udp->link.user;
	struct arrival arrival = { .packet = in->packet,
				   .payload = in->payload,
				   .sender = SENDER_OUTSIDE,
				   .frame = &in->frame };
	bool is_multicast = gid_is_multicast(in->frame.envelope.ip.dgid);

	if (unlikely(is_multicast) && is_echo(session->directory, in))
		return;
	if (unlikely(directory_path_breaks(session->directory, OUTSIDE_FABRIC, session->self.host) &
		     ~PATH_BREAK_ORDERS) ||
	    unlikely(is_multicast != (in->packet.dest_qpn == MULTICAST_QPN))) {
		count(socket, COUNTER_RECEIVE_DROPS, 1);
		return;
	}
	count(socket, COUNTER_PACKETS_RECEIVED, 1);
	count(socket, COUNTER_BYTES_RECEIVED, in->packet.length);
	arrival.packet.mtu_shift = guess_mtu_shift(user, &in->packet);
	if (opcode_service(in->packet.opcode) == SERVICE_UD) {
		roce_encode_grh(udp->incoming, &in->frame.envelope, in->frame.size);
		memcpy(udp->incoming + GRH_SIZE, in->payload, in->packet.length);
		arrival.payload = udp->incoming;
		arrival.packet.length += GRH_SIZE;
		arrival.packet.flags |= PACKET_HAS_GRH;
	}
	user->ops->deliver(user, &arrival);
}

static bool receive(struct link *link, struct link_lane *lane)
{
	struct udp_link *udp = link_of(link);
	bool has_moved;

	give_up_on_answer(udp);
	udp->udp.socket.fd = get_socket(&udp->udp);
	has_moved = udp_receive(&udp->udp, &udp->udp.socket) > 0;
	if (!udp_groups_receive(&udp->groups, &udp->udp) && !has_moved)
		return false;
	link->user->ops->follow_up(link->user);
	return true;
}

/* Gives the flows that wait for a window their turns. Returns whether any was waiting. */
static bool serve_windows(struct udp_link *udp)
{
	struct link_user *user = udp->link.user;
	bool has_waiters = false;

	list_for_each_safe(remote, &udp->active, struct udp_remote, active) {
		has_waiters |= !list_empty(&remote->path.waiting);
		for (struct transport *next; (next = congestion_next(&remote->path));)
			user->ops->resume(user, next->flow);
		if (!remote->path.in_flight && list_empty(&remote->path.waiting))
			list_remove(&remote->active);
	}
	return has_waiters;
}

static bool flush(struct link *link, struct link_lane *lane)
{
	struct udp_link *udp = link_of(link);
	bool is_busy = udp_has_output(&udp->udp), has_room;

	is_busy |= serve_windows(udp);
	if (!lane->is_polled)
		release_ack(udp);
	has_room = udp_flush(&udp->udp);
	if (has_room && link_resume_all(link, &udp->blocked))
		has_room = udp_flush(&udp->udp) && list_empty(&udp->blocked);
	if (udp->thread && !wakeup_thread_arm(udp->thread, !has_room))
		reopen_socket(udp);
	return is_busy;
}

static void tick(struct link *link, struct link_lane *lane, uint64_t now_ns)
{
}

int udp_link_open(struct session *session, struct link_lane *lane, struct udp_link **opened)
{
	static const struct udp_ops socket_ops = { is_for_another, deliver, count, get_socket };
	static const struct link_ops ops = {
		.reserve = reserve,
		.commit = commit,
		.connect = connect_flow,
		.answer_may_come = answer_may_come,
		.drain = drain,
		.close = close_flow,
		.receive = receive,
		.flush = flush,
		.tick = tick,
	};
	const struct host_spec *host = &session->settings.host;
	struct udp_link *udp = pages_alloc(sizeof(*udp));
	int error;

	if (!udp)
		return log_fail(-ENOMEM, "no memory for the RoCE link");
	udp->link.ops = &ops;
	udp->session = session;
	udp->lane = lane;
	list_init(&udp->blocked);
	list_init(&udp->active);
	udp_groups_init(&udp->groups);
	error = open_socket(udp);
	if (error) {
		pages_free(udp, sizeof(*udp));
		return error;
	}
	udp_init(&udp->udp, &socket_ops, udp->socket.fd, &host->address, host->netdev.index);
	*opened = udp;
	return 0;
}

void udp_link_close(struct udp_link *udp)
{
	close_socket(udp);
	udp_groups_close(&udp->groups);
	hashmap_clear(&udp->remotes);
	pages_free(udp, sizeof(*udp));
}

void udp_link_disown(struct udp_link *udp)
{
	guarded_fd_close(&udp->socket);
	udp_groups_close(&udp->groups);
	if (udp->thread)
		wakeup_thread_disown(udp->thread);
}

int udp_link_join(struct udp_link *udp, const union ibv_gid *gid)
{
	struct in6_addr address;
	int error;

	memcpy(&address, gid->raw, GID_SIZE);
	if (IN6_IS_ADDR_V4MAPPED(&address) != IN6_IS_ADDR_V4MAPPED(&udp->udp.address))
		return 0;
	error = udp_groups_join(&udp->groups, &udp->udp, &address);
	if (!error)
		watch_groups(udp);
	return error;
}

void udp_link_leave(struct udp_link *udp, const union ibv_gid *gid)
{
	struct in6_addr address;

	memcpy(&address, gid->raw, GID_SIZE);
	udp_groups_leave(&udp->groups, &address);
}

struct link *udp_link_interface(struct udp_link *udp)
{
	return &udp->link;
}

void udp_link_set_tap(struct udp_link *udp, udp_tap *tap)
{
	udp->udp.tap = tap;
}
