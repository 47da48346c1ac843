/* One IPoIB core with a record of all that it does, for the unit tests and the fuzz target. */
#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <net/ethernet.h>
#include <string.h>

#include "base/bytes.h"
#include "ipoib/ipoib.h"
#include "wire/cm_ip.h"
#include "wire/mad_path.h"
#include "wire/pkey.h"

#define RIG_QPN 0x400
#define RIG_QKEY 0xb1b
/* The latest of each kind are kept. */
#define RIG_HISTORY 128

struct rig_datagram {
	struct ipoib_route route;
	uint16_t type;
	size_t size;
	uint8_t bytes[128]; /* The start. */
};

struct rig {
	struct ipoib core;
	uint64_t now_ns;
	struct rig_datagram sent[RIG_HISTORY], delivered;
	struct mad questions[RIG_HISTORY];
	size_t sent_count, delivered_count, question_count, answered_count;
	int attached;
	uint16_t last_mlid;
};

static inline struct rig *rig_of(struct ipoib *core)
{
	return container_of(core, struct rig, core);
}

static inline struct in6_addr ip(const char *text)
{
	struct in6_addr address = in6addr_any;
	struct in_addr ipv4;

	if (inet_pton(AF_INET, text, &ipv4) == 1)
		return ipv4_mapped(ipv4.s_addr);
	inet_pton(AF_INET6, text, &address);
	return address;
}

static inline void rig_note(struct rig_datagram *note, const uint8_t *packet, size_t size)
{
	note->size = size;
	memcpy(note->bytes, packet, min_u64(size, sizeof(note->bytes)));
}

static inline void rig_send(struct ipoib *core, const struct ipoib_route *route, uint16_t type,
			    const uint8_t *packet, size_t size)
{
	struct rig_datagram *note = &rig_of(core)->sent[rig_of(core)->sent_count++ % RIG_HISTORY];

	*note = (struct rig_datagram){ .route = *route, .type = type };
	rig_note(note, packet, size);
}

static inline void rig_deliver(struct ipoib *core, const uint8_t *packet, size_t size)
{
	rig_of(core)->delivered_count++;
	rig_note(&rig_of(core)->delivered, packet, size);
}

static inline void rig_ask(struct ipoib *core, const struct mad *request, uint64_t timeout_ns)
{
	rig_of(core)->questions[rig_of(core)->question_count++ % RIG_HISTORY] = *request;
}

static inline void rig_attach(struct ipoib *core, const struct ipoib_route *group, bool is_attached)
{
	rig_of(core)->attached += is_attached ? 1 : -1;
}

static inline void rig_link_up(struct ipoib *core)
{
}

static inline struct in6_addr rig_next_hop(struct ipoib *core, const struct in6_addr *destination)
{
	return *destination;
}

static inline void rig_start(struct rig *rig)
{
	ipoib_start(&rig->core, &(struct ipoib_address){ RIG_QPN, ip("fe80::a") }, rig->now_ns);
}

/* It has the addresses 10.0.0.1 and fd00::1, and has asked for the broadcast group. */
static inline void rig_init(struct rig *rig)
{
	static const struct ipoib_ops ops = { rig_send,	  rig_deliver, rig_ask,
					      rig_attach, rig_link_up, rig_next_hop };
	const struct ipoib_prefix addresses[] = { { ip("10.0.0.1"), 24 }, { ip("fd00::1"), 64 } };

	memset(rig, 0, sizeof(*rig));
	ipoib_init(&rig->core, &ops, DEFAULT_PKEY);
	ipoib_set_addresses(&rig->core, addresses, ARRAY_SIZE(addresses), 0);
	rig_start(rig);
}

/* Answers the oldest open question. Each join gets a new MLID, and each path has @lid. */
static inline void rig_answer(struct rig *rig, uint16_t status, uint16_t lid)
{
	struct mad mad = rig->questions[rig->answered_count++ % RIG_HISTORY];
	uint8_t *record = mad.bytes + SA_DATA_OFFSET;
	struct member_record member = member_record_decode(record);
	struct mad_header header;

	mad_header_decode(&header, &mad);
	mad_make_response(&mad, status);
	store_be32(mad.bytes + MAD_TID_OFFSET, 0x5a5a);
	memset(record, 0, MAD_SIZE - SA_DATA_OFFSET);
	if (header.attribute == SA_PATH_RECORD) {
		path_record_encode(&(struct path_record){ .dlid = lid, .sl = 3 }, record);
	} else {
		member.mlid = (uint16_t)(0xc000 + rig->last_mlid++ % 0x3fff);
		member.qkey = RIG_QKEY;
		member.mtu = IBV_MTU_2048;
		member_record_encode(&member, record);
	}
	ipoib_take_answer(&rig->core, &mad, rig->now_ns);
}

static inline void rig_answer_all(struct rig *rig, uint16_t lid)
{
	while (rig->answered_count < rig->question_count)
		rig_answer(rig, 0, lid);
}

static inline void rig_wait(struct rig *rig, uint64_t duration_ns)
{
	uint64_t end_ns = rig->now_ns + duration_ns, next_ns;

	while ((next_ns = ipoib_tick(&rig->core, rig->now_ns)) <= end_ns)
		rig->now_ns = next_ns;
	rig->now_ns = end_ns;
}

/* Has the host send a UDP packet of 64 bytes, whose last is @mark. */
static inline void rig_transmit(struct rig *rig, struct in6_addr to, uint8_t mark)
{
	uint8_t packet[64] = { [63] = mark };

	if (IN6_IS_ADDR_V4MAPPED(&to)) {
		packet[0] = 0x45;
		packet[9] = IPPROTO_UDP;
		store_be32(packet + 12, 0x0a000001);
		memcpy(packet + 16, to.s6_addr + 12, 4);
	} else {
		packet[0] = 0x60;
		packet[6] = IPPROTO_UDP;
		memcpy(packet + 8, ip("fd00::1").s6_addr, 16);
		memcpy(packet + 24, &to, 16);
	}
	ipoib_transmit(&rig->core, packet, sizeof(packet), rig->now_ns);
}

static inline void rig_hear(struct rig *rig, uint16_t slid, const struct solicitation *message)
{
	uint8_t datagram[IPOIB_HEADER_SIZE + SOLICITATION_MAX_SIZE] = { 0 };
	uint16_t type;
	size_t size = solicitation_encode(datagram + IPOIB_HEADER_SIZE, &type, message);

	store_be16(datagram, type);
	ipoib_receive(&rig->core, slid, datagram, IPOIB_HEADER_SIZE + size, rig->now_ns);
}
