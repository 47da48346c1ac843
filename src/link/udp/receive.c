/* Takes datagrams apart into packets, and checks those. */
#include <netinet/udp.h>
#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "link/udp/udp.h"

/* What is received before the senders hear of it. */
#define BATCH_DATAGRAMS 64
#define BATCH_BYTES (120 * 1024)
#define LONE_BYTES 1024

struct datagram {
	struct envelope envelope;
	uint8_t *bytes;
	size_t size;
	size_t packet_size;
};

/* What a message's header points to. */
struct parts {
	union socket_address source;
	struct iovec data;
	_Alignas(struct cmsghdr) uint8_t control[4 * CMSG_SPACE(sizeof(int))];
};

static void drop(struct udp *udp, const struct envelope *envelope, size_t size, const char *reason)
{
	struct in6_addr source;

	memcpy(&source, envelope->ip.sgid, GID_SIZE);
	log_reason("dropped %zu bytes from %s: %s", size, address_text(&source).bytes, reason);
	udp->ops->count(udp, COUNTER_RECEIVE_DROPS, 1);
}

static void take(struct udp *udp, struct envelope *envelope, uint8_t *bytes, size_t size)
{
	struct udp_arrival arrival;
	const uint8_t *payload = bth_decode(&arrival.packet, bytes, size);

	if (!payload) {
		drop(udp, envelope, size, "they are no packet that we know");
		udp->ops->count(udp, COUNTER_BAD_FRAMES, 1);
	} else if (!roce_verify(envelope, bytes, size)) {
		drop(udp, envelope, size, "their ICRC is wrong; is there a NAT on the way?");
		udp->ops->count(udp, COUNTER_BAD_FRAMES, 1);
	} else {
		arrival.frame = (struct udp_frame){ *envelope, bytes, size };
		arrival.payload = payload;
		udp->ops->deliver(udp, &arrival);
	}
}

static void forward(struct udp *udp, struct envelope *envelope, uint8_t *bytes, size_t size)
{
	struct iovec data[] = { { bytes, size }, { envelope, sizeof(*envelope) } };
	union socket_address own;
	const struct msghdr header = {
		.msg_name = &own,
		.msg_namelen =
			socket_address_make(&own, &udp->address, ROCE_PORT, udp->netdev_index),
		.msg_iov = data,
		.msg_iovlen = ARRAY_SIZE(data),
	};

	if (sys_call(sendmsg, udp->socket.fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
		drop(udp, envelope, size, "they could not be passed to their process");
}

static void take_forwarded(struct udp *udp, const struct envelope *outer, uint8_t *bytes,
			   size_t size)
{
	struct envelope envelope;

	if (size < sizeof(envelope)) {
		drop(udp, outer, size, "they claim to come from our own port");
		return;
	}
	size -= sizeof(envelope);
	memcpy(&envelope, bytes + size, sizeof(envelope));
	memcpy(envelope.ip.dgid, &udp->address, GID_SIZE);
	take(udp, &envelope, bytes, size);
}

static void take_packet_at(struct udp *udp, struct datagram *datagram, size_t offset)
{
	struct envelope *envelope = &datagram->envelope;
	size_t size = min_u64(datagram->packet_size, datagram->size - offset);
	uint8_t *bytes = datagram->bytes + offset;

	if (envelope->source_port == ROCE_PORT &&
	    !memcmp(envelope->ip.sgid, envelope->ip.dgid, GID_SIZE))
		take_forwarded(udp, envelope, bytes, size);
	else if (size >= BTH_SIZE && size <= BTH_MAX_PACKET_SIZE &&
		 !gid_is_multicast(envelope->ip.dgid) &&
		 udp->ops->is_for_another(udp, load_be32(bytes + BTH_DEST_QPN_OFFSET) & QPN_MASK))
		forward(udp, envelope, bytes, size);
	else
		take(udp, envelope, bytes, size);
}

/* An ACK that was held back follows its request only because the shorter packet must be last. */
static bool ends_with_held_ack(const struct datagram *datagram)
{
	size_t first = datagram->packet_size;

	return datagram->size > first && datagram->size <= 2 * first &&
	       datagram->bytes[first] == (SERVICE_RC | OP_ACKNOWLEDGE) &&
	       opcode_traits(datagram->bytes[0], SERVICE_RC) & (IS_SEND | IS_WRITE);
}

static void take_apart(struct udp *udp, struct datagram *datagram)
{
	size_t offset = 0;

	if (ends_with_held_ack(datagram)) {
		datagram->envelope.identification++;
		take_packet_at(udp, datagram, datagram->packet_size);
		datagram->envelope.identification--;
		datagram->size = datagram->packet_size;
	}
	do {
		take_packet_at(udp, datagram, offset);
		/* Merged packets had identifications in a row, which makes this a good guess. */
		datagram->envelope.identification++;
		offset += datagram->packet_size;
	} while (offset < datagram->size);
}

static void read_control(struct udp *udp, struct udp_socket *socket, struct datagram *datagram,
			 const struct cmsghdr *control)
{
	int level = control->cmsg_level, type = control->cmsg_type;
	uint32_t value = *CMSG_DATA(control);

	if (control->cmsg_len >= CMSG_LEN(sizeof(value)))
		memcpy(&value, CMSG_DATA(control), sizeof(value));
	if (level == SOL_UDP && type == UDP_GRO && value) {
		datagram->packet_size = value;
	} else if (level == SOL_SOCKET && type == SO_RXQ_OVFL) {
		if ((int32_t)(value - socket->overflows) > 0) {
			udp->ops->count(udp, COUNTER_RECEIVE_DROPS, value - socket->overflows);
			socket->overflows = value;
		}
	} else if ((level == SOL_IP && type == IP_TTL) ||
		   (level == SOL_IPV6 && type == IPV6_HOPLIMIT)) {
		datagram->envelope.ip.hop_limit = (uint8_t)value;
	} else if ((level == SOL_IP && type == IP_TOS) ||
		   (level == SOL_IPV6 && type == IPV6_TCLASS)) {
		datagram->envelope.ip.traffic_class = (uint8_t)value;
	}
}

static void take_message(struct udp *udp, struct udp_socket *socket, struct mmsghdr *message)
{
	struct msghdr *header = &message->msg_hdr;
	const union socket_address *source = header->msg_name;
	const struct in6_addr host = socket_address_host(source);
	struct datagram datagram = {
		.envelope.source_port = ntohs(source->ipv4.sin_port),
		.bytes = header->msg_iov->iov_base,
		.size = message->msg_len,
		.packet_size = message->msg_len,
	};

	memcpy(datagram.envelope.ip.sgid, &host, GID_SIZE);
	memcpy(datagram.envelope.ip.dgid, socket->group ? socket->group : &udp->address, GID_SIZE);
	for (struct cmsghdr *at = CMSG_FIRSTHDR(header); at; at = CMSG_NXTHDR(header, at))
		read_control(udp, socket, &datagram, at);
	take_apart(udp, &datagram);
}

static void prepare(struct msghdr *header, struct parts *parts, uint8_t *slot)
{
	parts->data = (struct iovec){ slot + UDP_HEADROOM, UDP_MAX_DATAGRAM };
	*header = (struct msghdr){
		.msg_name = &parts->source,
		.msg_namelen = sizeof(parts->source),
		.msg_iov = &parts->data,
		.msg_iovlen = 1,
		.msg_control = parts->control,
		.msg_controllen = sizeof(parts->control),
	};
}

/* Takes at most @slots datagrams, and adds their sizes to *@bytes. */
static int receive_some(struct udp *udp, struct udp_socket *socket, int slots, size_t *bytes)
{
	struct mmsghdr messages[UDP_INBOX_SLOTS];
	struct parts parts[UDP_INBOX_SLOTS];
	long result;

	for (int i = 0; i < slots; i++)
		prepare(&messages[i].msg_hdr, &parts[i], udp->inbox[i]);
	if (slots > 1) {
		result = sys_call(recvmmsg, socket->fd, messages, slots, MSG_DONTWAIT, NULL);
	} else {
		result = sys_call(recvmsg, socket->fd, &messages[0].msg_hdr, MSG_DONTWAIT);
		messages[0].msg_len = (unsigned int)result;
		result = result < 0 ? result : 1;
	}
	for (int i = 0; i < result; i++) {
		take_message(udp, socket, &messages[i]);
		*bytes += messages[i].msg_len;
	}
	return result == -EAGAIN ? 0 : (int)result;
}

int udp_receive(struct udp *udp, struct udp_socket *socket)
{
	size_t bytes = 0;
	int total = 0, count;

	/* A short datagram after a pause is likely alone, and looking for more would delay it. */
	if (!socket->is_busy) {
		total = receive_some(udp, socket, 1, &bytes);
		socket->is_busy = total > 0;
		if (total <= 0 || bytes <= LONE_BYTES)
			return total;
	}
	do {
		count = receive_some(udp, socket, UDP_INBOX_SLOTS, &bytes);
		if (count < 0)
			return total ? total : count;
		total += count;
	} while (count == UDP_INBOX_SLOTS && total < BATCH_DATAGRAMS && bytes < BATCH_BYTES);
	socket->is_busy = total;
	return total;
}
