/*
 * How rdma_cm carries IP addresses (IBA annex A11): the port space and the destination port make
 * the service ID, and the rest opens the private data of a REQ or a SIDR_REQ.
 */
#pragma once

#include <netinet/in.h>

#include "base/util.h"

#define CM_IP_HEADER_SIZE 36

struct cm_ip_header {
	uint8_t ip_version; /* 4 or 6. IPv4 addresses are held mapped. */
	uint16_t source_port;
	struct in6_addr source;
	struct in6_addr destination;
};

void cm_ip_header_encode(const struct cm_ip_header *header, uint8_t wire[CM_IP_HEADER_SIZE]);
bool cm_ip_header_decode(struct cm_ip_header *header, const uint8_t wire[CM_IP_HEADER_SIZE]);

static inline uint64_t cm_ip_service_id(uint16_t port_space, uint16_t port)
{
	return (uint64_t)port_space << 16 | port;
}

/* @ipv4 is in network order. */
static inline struct in6_addr ipv4_mapped(uint32_t ipv4)
{
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), ipv4 } };
}

static inline bool address_is_loopback(const struct in6_addr *address)
{
	return IN6_IS_ADDR_LOOPBACK(address) ||
	       (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[12] == IN_LOOPBACKNET);
}
