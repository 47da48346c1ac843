/* The network interface that lies under an Ethernet port. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "base/util.h"

struct netdev {
	char name[IF_NAMESIZE];
	uint32_t index;
	uint32_t mtu; /* The largest path MTU that fits, as an enum ibv_mtu. */
};

#define LARGEST_MTU_CODE 5
#define LOOPBACK_NETDEV ((struct netdev){ "lo", 1, LARGEST_MTU_CODE })

struct address_text {
	char bytes[INET6_ADDRSTRLEN];
};

/* In all of these, an IPv4 address is mapped. */
struct address_text address_text(const struct in6_addr *address);

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* Returns the size of @out. @netdev_index is the scope of a link-local address. */
socklen_t socket_address_make(union socket_address *out, const struct in6_addr *address,
			      uint16_t port, uint32_t netdev_index);
struct in6_addr socket_address_host(const union socket_address *address);

/* A UDP socket of the family of @address, not bound yet, or a negative errno. */
int netdev_socket(const struct in6_addr *address);

/* Finds the interface with @address. Prints why if no socket can be bound there. */
int netdev_find(const struct in6_addr *address, struct netdev *netdev);
