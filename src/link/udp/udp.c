/* Sockets, and sending. */
#include "link/udp/udp.h"

#include <linux/sock_diag.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>

#include "base/log.h"

/* The kernel cuts this down to net.core.rmem_max and wmem_max. */
#define BUFFER_BYTES (4 << 20)

/* What every kernel with UDP_SEGMENT takes in one datagram. */
#define MAX_RUN_PACKETS 64
#define MAX_RUN_BYTES (UINT16_MAX - ROCE_MAX_ENVELOPE_SIZE)

static const struct option {
	int family; /* 0 for both. */
	int level, name, value;
	bool is_needed;
} options[] = {
	/* On a socket that is not connected, this also makes the IPv4 identification known. */
	{ AF_INET, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO, true },
	{ AF_INET, SOL_IP, IP_RECVTOS, 1, false },
	{ AF_INET, SOL_IP, IP_RECVTTL, 1, false },
	{ AF_INET6, SOL_IPV6, IPV6_DONTFRAG, 1, false },
	{ AF_INET6, SOL_IPV6, IPV6_RECVTCLASS, 1, false },
	{ AF_INET6, SOL_IPV6, IPV6_RECVHOPLIMIT, 1, false },
	/* RoCE adapters send no UDP checksum. */
	{ AF_INET6, SOL_UDP, UDP_NO_CHECK6_RX, 1, false },
	{ 0, SOL_UDP, UDP_GRO, 1, false },
	{ 0, SOL_SOCKET, SO_RXQ_OVFL, 1, false },
	{ 0, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES, false },
	{ 0, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES, false },
};

int udp_bind(int fd, const struct in6_addr *address, uint32_t netdev_index)
{
	union socket_address local;
	socklen_t size = socket_address_make(&local, address, ROCE_PORT, netdev_index);

	for (const struct option *at = options; at < options + ARRAY_SIZE(options); at++) {
		long error;

		if (at->family && at->family != local.any.sa_family)
			continue;
		error = sys_call(setsockopt, fd, at->level, at->name, &at->value, sizeof(int));
		if (error && at->is_needed)
			return (int)error;
	}
	return (int)sys_call(bind, fd, &local, size);
}

void udp_socket_adopt(struct udp_socket *socket, int fd)
{
	uint32_t memory[SK_MEMINFO_VARS] = { 0 };

	sys_call(getsockopt, fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) });
	*socket = (struct udp_socket){ .fd = fd, .overflows = memory[SK_MEMINFO_DROPS] };
}

static void choose_multicast_interface(const struct udp *udp)
{
	const struct ip_mreqn ipv4 = { .imr_ifindex = (int)udp->netdev_index };

	if (IN6_IS_ADDR_V4MAPPED(&udp->address))
		sys_call(setsockopt, udp->socket.fd, SOL_IP, IP_MULTICAST_IF, &ipv4, sizeof(ipv4));
	else
		sys_call(setsockopt, udp->socket.fd, SOL_IPV6, IPV6_MULTICAST_IF,
			 &udp->netdev_index, sizeof(udp->netdev_index));
}

void udp_init(struct udp *udp, const struct udp_ops *ops, int fd, const struct in6_addr *address,
	      uint32_t netdev_index)
{
	udp->ops = ops;
	udp_socket_adopt(&udp->socket, fd);
	udp->address = *address;
	udp->netdev_index = netdev_index;
	choose_multicast_interface(udp);
	/* A kernel that lacks the option would ignore it in a message, and send one long packet. */
	udp->can_segment =
		!sys_call(setsockopt, fd, SOL_UDP, UDP_SEGMENT, &(int){ 0 }, sizeof(int));
}

static uint8_t *bytes_of(struct udp *udp, const struct udp_run *run)
{
	return udp->outbox.bytes + UDP_HEADROOM + run->offset;
}

static uint32_t packets_in(const struct udp_run *run)
{
	return (run->size - 1) / run->packet_size + 1;
}

uint8_t *udp_begin(struct udp *udp, const struct packet *packet, const struct in6_addr *destination,
		   uint8_t traffic_class, uint8_t hop_limit)
{
	struct udp_outbox *outbox = &udp->outbox;
	uint16_t size = (uint16_t)bth_packet_size(packet);

	if ((outbox->count == UDP_OUTBOX_RUNS || outbox->used + size > UDP_OUTBOX_BYTES) &&
	    !udp_flush(udp))
		return NULL;
	outbox->next = (struct udp_run){
		.destination = *destination,
		.dest_qpn = packet->dest_qpn,
		.offset = outbox->used,
		.size = size,
		.packet_size = size,
		/* We do not answer congestion marks, and so must not invite them. */
		.traffic_class = traffic_class & ~IPTOS_ECN_MASK,
		.hop_limit = hop_limit,
		.is_corrupt = packet->flags & PACKET_IS_CORRUPT,
	};
	return bth_encode(bytes_of(udp, &outbox->next), packet);
}

static bool run_takes(const struct udp_run *run, const struct udp_run *packet)
{
	return run->dest_qpn == packet->dest_qpn && packet->size <= run->packet_size &&
	       run->size % run->packet_size == 0 && packets_in(run) < MAX_RUN_PACKETS &&
	       run->size + packet->size <= MAX_RUN_BYTES &&
	       run->traffic_class == packet->traffic_class && run->hop_limit == packet->hop_limit &&
	       !(run->is_corrupt | packet->is_corrupt) &&
	       IN6_ARE_ADDR_EQUAL(&run->destination, &packet->destination);
}

void udp_end(struct udp *udp)
{
	struct udp_outbox *outbox = &udp->outbox;

	outbox->used += outbox->next.size;
	if (udp->can_segment && outbox->count > outbox->sealed &&
	    run_takes(&outbox->runs[outbox->count - 1], &outbox->next))
		outbox->runs[outbox->count - 1].size += outbox->next.size;
	else
		outbox->runs[outbox->count++] = outbox->next;
}

/* Linux numbers the IPv4 packets that it makes of one datagram from 0. */
static void seal(struct udp *udp, const struct udp_run *run, udp_tap *tap)
{
	struct envelope envelope = { .ip.hop_limit =
					     run->hop_limit ? run->hop_limit : ROCE_HOP_LIMIT,
				     .ip.traffic_class = run->traffic_class,
				     .source_port = ROCE_PORT };

	memcpy(envelope.ip.sgid, &udp->address, GID_SIZE);
	memcpy(envelope.ip.dgid, &run->destination, GID_SIZE);
	for (uint32_t done = 0; done < run->size; done += run->packet_size) {
		uint8_t *packet = bytes_of(udp, run) + done;
		uint32_t size = min_u32(run->packet_size, run->size - done);

		roce_seal(&envelope, packet, size);
		if (unlikely(run->is_corrupt))
			bth_corrupt(packet + size);
		if (unlikely(tap))
			tap(udp, &(struct udp_frame){ envelope, packet, size });
		envelope.identification++;
	}
}

/* What a message's header points to. */
struct parts {
	union socket_address destination;
	struct iovec data;
	_Alignas(struct cmsghdr) uint8_t control[3 * CMSG_SPACE(sizeof(int))];
};

static void add_control(struct msghdr *header, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *control = (void *)((uint8_t *)header->msg_control + header->msg_controllen);

	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
				     .cmsg_level = level,
				     .cmsg_type = type };
	memcpy(CMSG_DATA(control), value, size);
	header->msg_controllen += CMSG_SPACE(size);
}

static void describe(struct udp *udp, const struct udp_run *run, struct msghdr *header,
		     struct parts *parts)
{
	bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&udp->address);

	*parts = (struct parts){ .data = { bytes_of(udp, run), run->size } };
	*header = (struct msghdr){
		.msg_name = &parts->destination,
		.msg_namelen = socket_address_make(&parts->destination, &run->destination,
						   ROCE_PORT, udp->netdev_index),
		.msg_iov = &parts->data,
		.msg_iovlen = 1,
		.msg_control = parts->control,
	};
	if (run->size > run->packet_size)
		add_control(header, SOL_UDP, UDP_SEGMENT, &run->packet_size, sizeof(uint16_t));
	if (run->traffic_class)
		add_control(header, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_TOS : IPV6_TCLASS,
			    &(int){ run->traffic_class }, sizeof(int));
	if (run->hop_limit)
		add_control(header, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT,
			    &(int){ run->hop_limit }, sizeof(int));
}

/* Returns how many of the runs have left, or the error of the first. */
static long send_runs(struct udp *udp, const struct udp_run *runs, uint32_t count)
{
	struct mmsghdr messages[UDP_OUTBOX_RUNS];
	struct parts parts[UDP_OUTBOX_RUNS];

	for (uint32_t i = 0; i < count; i++)
		describe(udp, &runs[i], &messages[i].msg_hdr, &parts[i]);
	return sys_call(sendmmsg, udp->socket.fd, messages, count, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void lose(struct udp *udp, const struct udp_run *run, long error)
{
	log_reason("lost packets of %u bytes for qp 0x%x at %s: %s", run->packet_size,
		   run->dest_qpn, address_text(&run->destination).bytes, strerror((int)-error));
	udp->ops->count(udp, COUNTER_SEND_DROPS, packets_in(run));
}

/* Some interfaces and tunnels cannot segment, and only trying shows that. */
static void send_one_by_one(struct udp *udp, const struct udp_run *run)
{
	for (uint32_t done = 0; done < run->size; done += run->packet_size) {
		struct udp_run one = *run;
		long result;

		one.offset += done;
		one.size = min_u32(run->packet_size, run->size - done);
		seal(udp, &one, NULL);
		result = send_runs(udp, &one, 1);
		if (result < 0)
			lose(udp, &one, result);
		else if (!done)
			udp->can_segment = false;
	}
}

bool udp_flush(struct udp *udp)
{
	struct udp_outbox *outbox = &udp->outbox;

	if (!outbox->count)
		return true;
	if (udp->ops->get_socket)
		udp->socket.fd = udp->ops->get_socket(udp);
	while (outbox->sealed < outbox->count)
		seal(udp, &outbox->runs[outbox->sealed++], udp->tap);
	while (outbox->sent < outbox->count) {
		const struct udp_run *run = &outbox->runs[outbox->sent];
		long result = send_runs(udp, run, outbox->count - outbox->sent);

		if (result == -EAGAIN)
			return false;
		if (packets_in(run) > 1 && (result == -EIO || result == -EINVAL))
			send_one_by_one(udp, run);
		else if (result < 0)
			lose(udp, run, result);
		outbox->sent += result > 0 ? (uint32_t)result : 1;
	}
	outbox->count = outbox->sealed = outbox->sent = outbox->used = 0;
	return true;
}
