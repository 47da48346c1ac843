#include "tools/ipoib/arguments.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "wire/cm_ip.h"

static bool is_for_an_interface(const struct in6_addr *address)
{
	if (ip_is_unspecified(address) || ip_is_multicast(address) || IN6_IS_ADDR_LOOPBACK(address))
		return false;
	return !IN6_IS_ADDR_V4MAPPED(address) || (address->s6_addr[12] != IN_LOOPBACKNET &&
						  address->s6_addr32[3] != INADDR_BROADCAST);
}

bool prefix_parse(const char *text, struct ipoib_prefix *prefix)
{
	size_t size = strcspn(text, "/");
	char address[INET6_ADDRSTRLEN];
	struct in_addr ipv4;
	uint64_t length;
	bool is_ipv4;

	if (size >= sizeof(address))
		return false;
	snprintf(address, sizeof(address), "%.*s", (int)size, text);
	is_ipv4 = inet_pton(AF_INET, address, &ipv4) == 1;
	if (is_ipv4)
		prefix->address = ipv4_mapped(ipv4.s_addr);
	else if (inet_pton(AF_INET6, address, &prefix->address) != 1 ||
		 IN6_IS_ADDR_V4MAPPED(&prefix->address))
		return false;
	length = is_ipv4 ? 24 : 64;
	if (text[size] && !parse_number(text + size + 1, 1, is_ipv4 ? 32 : 128, &length))
		return false;
	prefix->length = (uint32_t)length;
	return is_for_an_interface(&prefix->address);
}
