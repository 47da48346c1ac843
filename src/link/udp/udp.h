/*
 * RoCEv2 packets through a UDP socket. Packets wait in an outbox, so that one
 * system call sends many. Nothing here blocks, and the owner supplies a lock.
 *
 * Several processes have a socket on the same address and port, and the kernel steers by the QP
 * number. But it steers a batch that it has merged by the first packet alone. So a packet for
 * another process is sent again, to our own port, with a trailer that says where it came from.
 */
#pragma once

#include "control/settings/netdev.h"
#include "control/shared/view.h"
#include "link/udp_frame.h"
#include "wire/bth.h"

#define UDP_OUTBOX_RUNS 64
#define UDP_OUTBOX_BYTES (136 * 1024)
#define UDP_INBOX_SLOTS 4
#define UDP_MAX_DATAGRAM 65536

/* Puts a BTH where the payload after it is aligned. */
#define UDP_HEADROOM (CACHE_LINE - BTH_SIZE)

struct udp;

struct udp_arrival {
	struct udp_frame frame;
	struct packet packet;
	const uint8_t *payload;
};

/* Sees each packet once, with its ICRC, before it leaves. */
typedef void udp_tap(struct udp *udp, const struct udp_frame *frame);

struct udp_ops {
	/* Whether another socket on this address is the one for @qpn. */
	bool (*is_for_another)(struct udp *udp, uint32_t qpn);
	/* Gets each packet that is well formed. It may send. */
	void (*deliver)(struct udp *udp, const struct udp_arrival *arrival);
	void (*count)(struct udp *udp, enum counter counter, uint64_t amount);
	/* May be NULL. Asked for the descriptor before sending, if the owner may have lost that. */
	int (*get_socket)(struct udp *udp);
};

/* Packets for one QP, all but the last of one size, which the kernel takes as one datagram. */
struct udp_run {
	struct in6_addr destination;
	uint32_t dest_qpn;
	uint32_t offset;
	uint32_t size;
	uint16_t packet_size;
	uint8_t traffic_class;
	uint8_t hop_limit;
	bool is_corrupt; /* Such a packet is a run by itself. */
};

struct udp_outbox {
	struct udp_run runs[UDP_OUTBOX_RUNS];
	uint32_t count;
	uint32_t sealed; /* Earlier runs have their ICRCs, and grow no more. */
	uint32_t sent;
	uint32_t used; /* Bytes. */
	struct udp_run next; /* Between udp_begin() and udp_end(). */
	_Alignas(CACHE_LINE) uint8_t bytes[UDP_HEADROOM + UDP_OUTBOX_BYTES];
};

/* A bound socket. */
struct udp_socket {
	int fd;
	const struct in6_addr *group; /* NULL if it is bound to the host's address. */
	uint32_t overflows; /* The kernel's count of what had no room in it, when last seen. */
	bool is_busy; /* The last look found something. */
};

struct udp {
	const struct udp_ops *ops;
	udp_tap *tap; /* The owner may set this. */
	struct udp_socket socket;
	struct in6_addr address;
	uint32_t netdev_index;
	bool can_segment;
	struct udp_outbox outbox;
	_Alignas(CACHE_LINE) uint8_t inbox[UDP_INBOX_SLOTS][CACHE_LINE + UDP_MAX_DATAGRAM];
};

/* Gives a new socket the options that RoCE needs, and binds it. */
int udp_bind(int fd, const struct in6_addr *address, uint32_t netdev_index);
void udp_socket_adopt(struct udp_socket *socket, int fd);

/* Sets up a zeroed @udp. The bound socket @fd stays the caller's to close. */
void udp_init(struct udp *udp, const struct udp_ops *ops, int fd, const struct in6_addr *address,
	      uint32_t netdev_index);

/*
 * Returns where the payload goes, or NULL if both the outbox and the socket are full. The packet
 * joins the outbox at udp_end(), and is abandoned if that does not follow. A @hop_limit of 0
 * stands for the route's.
 */
uint8_t *udp_begin(struct udp *udp, const struct packet *packet, const struct in6_addr *destination,
		   uint8_t traffic_class, uint8_t hop_limit);
void udp_end(struct udp *udp);

/* Returns false if the socket is full, and packets remain. */
bool udp_flush(struct udp *udp);

static inline bool udp_has_output(const struct udp *udp)
{
	return udp->outbox.count;
}

/*
 * Delivers a bounded batch from @socket, which is a group's or on the link's own address.
 * Returns how many datagrams there were, or a negative errno.
 */
int udp_receive(struct udp *udp, struct udp_socket *socket);
