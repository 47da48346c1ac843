#include "control/settings/netdev.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "base/sys.h"

/* What Linux keeps free for headers and the ICRC, so that both ends arrive at the same MTU. */
#define HEADROOM 96

struct address_text address_text(const struct in6_addr *address)
{
	struct address_text text;

	if (IN6_IS_ADDR_V4MAPPED(address))
		inet_ntop(AF_INET, &address->s6_addr32[3], text.bytes, sizeof(text.bytes));
	else
		inet_ntop(AF_INET6, address, text.bytes, sizeof(text.bytes));
	return text;
}

socklen_t socket_address_make(union socket_address *out, const struct in6_addr *address,
			      uint16_t port, uint32_t netdev_index)
{
	if (IN6_IS_ADDR_V4MAPPED(address)) {
		out->ipv4 = (struct sockaddr_in){ .sin_family = AF_INET,
						  .sin_port = htons(port),
						  .sin_addr.s_addr = address->s6_addr32[3] };
		return sizeof(out->ipv4);
	}
	out->ipv6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					   .sin6_port = htons(port),
					   .sin6_addr = *address,
					   .sin6_scope_id = netdev_index };
	return sizeof(out->ipv6);
}

struct in6_addr socket_address_host(const union socket_address *address)
{
	if (address->any.sa_family == AF_INET6)
		return address->ipv6.sin6_addr;
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff),
						 address->ipv4.sin_addr.s_addr } };
}

int netdev_socket(const struct in6_addr *address)
{
	return (int)sys_call(socket, IN6_IS_ADDR_V4MAPPED(address) ? AF_INET : AF_INET6,
			     SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static bool has_address(const struct ifaddrs *entry, const struct in6_addr *address)
{
	const union socket_address *own = (const void *)entry->ifa_addr;
	struct in6_addr host;

	if (!own || (own->any.sa_family != AF_INET && own->any.sa_family != AF_INET6))
		return false;
	host = socket_address_host(own);
	return IN6_ARE_ADDR_EQUAL(&host, address);
}

/* An address that can be bound although no interface lists it, such as 127.0.0.2, is loopback. */
static void find_name(const struct in6_addr *address, char name[IF_NAMESIZE])
{
	struct ifaddrs *all;

	snprintf(name, IF_NAMESIZE, "%s", LOOPBACK_NETDEV.name);
	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		/* What follows a colon labels the address, not the interface. */
		if (has_address(entry, address))
			snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"),
				 entry->ifa_name);
	}
	freeifaddrs(all);
}

static uint32_t path_mtu_within(int interface_mtu)
{
	uint32_t code = LARGEST_MTU_CODE;

	while (code && (128 << code) + HEADROOM > interface_mtu)
		code--;
	return code;
}

static int describe(int socket, const struct in6_addr *address, struct netdev *netdev)
{
	struct ifreq request = { 0 };
	union socket_address local;
	socklen_t size;
	int error;

	find_name(address, request.ifr_name);
	memcpy(netdev->name, request.ifr_name, IF_NAMESIZE);
	error = (int)sys_call(ioctl, socket, SIOCGIFINDEX, &request);
	netdev->index = (uint32_t)request.ifr_ifindex;
	if (!error)
		error = (int)sys_call(ioctl, socket, SIOCGIFMTU, &request);
	netdev->mtu = path_mtu_within(request.ifr_mtu);
	size = socket_address_make(&local, address, 0, netdev->index);
	return error ? error : (int)sys_call(bind, socket, &local, size);
}

int netdev_find(const struct in6_addr *address, struct netdev *netdev)
{
	int socket = netdev_socket(address);
	int error = socket < 0 ? socket : describe(socket, address, netdev);

	sys_close(socket);
	if (error == -EADDRNOTAVAIL) {
		log_error("cannot use %s for RoCE: it is not a local address; `ip address` lists "
			  "those that are",
			  address_text(address).bytes);
	} else if (error) {
		log_error("cannot use %s for RoCE: %s", address_text(address).bytes,
			  strerror(-error));
	} else if (!netdev->mtu) {
		log_error("cannot use %s for RoCE: the MTU of %s is less than %d",
			  address_text(address).bytes, netdev->name, 256 + HEADROOM);
		error = -EMSGSIZE;
	}
	return error;
}
