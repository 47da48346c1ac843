/* Which addresses the machine itself has. */
#include <sys/socket.h>

#include "device/cm/client.h"

static bool can_bind(const void *address, size_t size)
{
	int family = ((const struct sockaddr *)address)->sa_family;
	int fd = (int)sys_call(socket, family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool result = !sys_call(bind, fd, address, size);

	sys_close(fd);
	return result;
}

bool link_address_is_local(const struct sockaddr_in6 *address)
{
	struct sockaddr_in6 any_port = *address;

	any_port.sin6_port = 0;
	return can_bind(&any_port, sizeof(any_port));
}

bool address_is_local(const struct in6_addr *address)
{
	const struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_addr = *address };
	const struct sockaddr_in ipv4 = { .sin_family = AF_INET,
					  .sin_addr.s_addr = address->s6_addr32[3] };
	uint32_t number = ntohl(address->s6_addr32[3]);

	if (!IN6_IS_ADDR_V4MAPPED(address))
		return IN6_IS_ADDR_LOOPBACK(address) ||
		       (!IN6_IS_ADDR_MULTICAST(address) && can_bind(&ipv6, sizeof(ipv6)));
	/* The kernel has all of 127/8, but from 127.1.0.0 up those are the hosts' addresses. */
	if (number >> 24 == IN_LOOPBACKNET)
		return !(number >> 16 & 0xff);
	return !IN_MULTICAST(number) && number != INADDR_BROADCAST && can_bind(&ipv4, sizeof(ipv4));
}
