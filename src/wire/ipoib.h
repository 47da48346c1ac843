/*
 * IP over InfiniBand (RFC 4391): multicast GIDs, and ARP and neighbour discovery with addresses of
 * 20 bytes. IPv4 addresses are held mapped.
 */
#pragma once

#include <netinet/in.h>

#include "base/util.h"

enum {
	IPOIB_HEADER_SIZE = 4, /* An EtherType, and two bytes of zeroes. */
	IPOIB_MAX_MTU = 4096 - IPOIB_HEADER_SIZE,
	/* The longest that solicitation_encode() writes. */
	SOLICITATION_MAX_SIZE = 88,
	/* The same for ip_encode_unreachable(). */
	UNREACHABLE_MAX_SIZE = 576,
};

struct ipoib_address {
	uint32_t qpn;
	struct in6_addr gid;
};

struct ipoib_prefix {
	struct in6_addr address;
	uint32_t length;
};

/* An ARP message, or a neighbour solicitation or advertisement. The addresses say which. */
struct solicitation {
	bool is_answer;
	/* In a question, unspecified if its sender has no address yet. */
	struct in6_addr sender;
	struct ipoib_address sender_link; /* With a QP number of 0 if it is not given. */
	/* Whom a question seeks. Whom an answer is for, which may be a group. */
	struct in6_addr target;
	struct ipoib_address target_link; /* Only in an ARP reply. */
};

/* What an IP packet's header says. */
struct ip_summary {
	uint16_t type; /* The EtherType. */
	struct in6_addr source;
	struct in6_addr destination;
	uint8_t protocol; /* After any hop-by-hop options. */
	size_t header_size;
};

/* Returns false if these bytes do not start with a whole header. */
bool ip_decode(struct ip_summary *out, const uint8_t *packet, size_t size);

/* Whether the packet is IGMP or MLD, as a host sends when it has joined or left a group. */
bool ip_is_about_groups(const uint8_t *packet, size_t size);

/* Writes the ICMP error for a packet that found no neighbour. Returns its size, or 0 for none. */
size_t ip_encode_unreachable(uint8_t out[UNREACHABLE_MAX_SIZE], const uint8_t *packet, size_t size);

bool ip_is_multicast(const struct in6_addr *address);
bool ip_is_unspecified(const struct in6_addr *address);
/* Whether two addresses are of one family, and agree in the first @prefix bits of that. */
bool ip_same_subnet(const struct in6_addr *a, const struct in6_addr *b, unsigned int prefix);

/* The first of @prefixes whose subnet has @peer, or else the first of its family, or NULL. */
const struct ipoib_prefix *ipoib_choose_prefix(const struct ipoib_prefix *prefixes, size_t count,
					       const struct in6_addr *peer);

/* 255.255.255.255 or ff02::1, in the family of @address. */
struct in6_addr ip_everyone(const struct in6_addr *address);
/* The group that hears the questions about @address. */
struct in6_addr ip_solicited_group(const struct in6_addr *address);

/* The MGID of an IP group or of 255.255.255.255, with link-local scope (section 4). */
struct in6_addr ipoib_mgid(const struct in6_addr *group, uint16_t pkey);

/* Returns the size, and sets *@type. */
size_t solicitation_encode(uint8_t out[SOLICITATION_MAX_SIZE], uint16_t *type,
			   const struct solicitation *message);

enum solicitation_verdict {
	SOLICITATION_NONE, /* It is some other packet. */
	SOLICITATION_MALFORMED,
	SOLICITATION_VALID,
};

enum solicitation_verdict solicitation_decode(struct solicitation *out, uint16_t type,
					      const uint8_t *packet, size_t size);
