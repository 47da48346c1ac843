#include "tools/ipoib/stack.h"

#include <errno.h>
#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/random.h"
#include "tools/common/die.h"
#include "wire/cm_ip.h"

#define TUN_PATH "/dev/net/tun"
#define REQUEST_SIZE 256
#define REPLY_SIZE 32768
/* IN6_ADDR_GEN_MODE_NONE. The link-local address comes from the GUID, and not from the kernel. */
#define NO_GENERATED_ADDRESS 1

struct request {
	_Alignas(struct nlmsghdr) char bytes[REQUEST_SIZE];
};

static void make_device(struct stack *stack, const char *name)
{
	struct ifreq request = { .ifr_flags = (short)(IFF_TUN | IFF_NO_PI | IFF_TUN_EXCL) };

	stack->tun = open(TUN_PATH, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (stack->tun < 0)
		die("cannot open " TUN_PATH ": %s; a container needs `--device " TUN_PATH
		    " --cap-add NET_ADMIN`",
		    strerror(errno));
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (!ioctl(stack->tun, TUNSETIFF, &request)) {
		memcpy(stack->name, request.ifr_name, sizeof(stack->name));
		stack->index = if_nametoindex(stack->name);
	} else if (errno == EPERM) {
		die("making an interface needs CAP_NET_ADMIN. Any user has that in a network of "
		    "their own, which `unshare --map-current-user --keep-caps --net` starts");
	} else if (errno == EBUSY || errno == EEXIST) {
		die("there is already an interface %s; use another --interface", name);
	} else {
		die("cannot make the interface %s: %s", name, strerror(errno));
	}
}

static struct mnl_socket *open_netlink(unsigned int groups, int flags)
{
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | flags);

	if (!socket || mnl_socket_bind(socket, groups, MNL_SOCKET_AUTOPID))
		die("cannot open a netlink socket: %s", strerror(errno));
	return socket;
}

/* Returns the message's fixed part, of @size bytes. */
static void *begin(struct request *request, uint16_t type, uint16_t flags, size_t size)
{
	struct nlmsghdr *header;

	*request = (struct request){ { 0 } };
	header = mnl_nlmsg_put_header(request->bytes);
	header->nlmsg_type = type;
	header->nlmsg_flags = NLM_F_REQUEST | (flags == NLM_F_DUMP ? 0 : NLM_F_ACK) | flags;
	return mnl_nlmsg_put_extra_header(header, size);
}

static struct nlmsghdr *header_of(struct request *request)
{
	return (void *)request->bytes;
}

/* Passes each message of the answer to @take, which may be NULL. Returns 0 or a negative errno. */
static int call(struct stack *stack, struct request *request, mnl_cb_t take, void *argument)
{
	static _Alignas(struct nlmsghdr) char reply[REPLY_SIZE];
	struct nlmsghdr *header = header_of(request);
	int result = MNL_CB_OK;

	header->nlmsg_seq = ++stack->sequence;
	if (mnl_socket_sendto(stack->requests, header, header->nlmsg_len) < 0)
		return -errno;
	while (result == MNL_CB_OK) {
		ssize_t size = mnl_socket_recvfrom(stack->requests, reply, sizeof(reply));

		result = size < 0 ? MNL_CB_ERROR :
				    mnl_cb_run(reply, (size_t)size, stack->sequence, 0, take,
					       argument);
	}
	if (result == MNL_CB_STOP)
		return 0;
	result = -errno;
	/* A dump that a change has interrupted may have more to come. */
	while (recv(mnl_socket_get_fd(stack->requests), reply, sizeof(reply), MSG_DONTWAIT) > 0)
		;
	return result;
}

static struct ifinfomsg *begin_link(struct request *request, uint16_t type, uint32_t index)
{
	struct ifinfomsg *link = begin(request, type, 0, sizeof(*link));

	link->ifi_index = (int)index;
	return link;
}

/* This fails where there is no IPv6, and then there is nothing to prevent. */
static void prevent_generated_address(struct stack *stack)
{
	struct request request;
	struct nlattr *families, *ipv6;

	begin_link(&request, RTM_SETLINK, stack->index);
	families = mnl_attr_nest_start(header_of(&request), IFLA_AF_SPEC);
	ipv6 = mnl_attr_nest_start(header_of(&request), AF_INET6);
	mnl_attr_put_u8(header_of(&request), IFLA_INET6_ADDR_GEN_MODE, NO_GENERATED_ADDRESS);
	mnl_attr_nest_end(header_of(&request), ipv6);
	mnl_attr_nest_end(header_of(&request), families);
	call(stack, &request, NULL, NULL);
}

void stack_open(struct stack *stack, const char *name)
{
	make_device(stack, name);
	stack->requests = open_netlink(0, 0);
	stack->changes = open_netlink(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
					      RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE,
				      SOCK_NONBLOCK);
	stack_set_carrier(stack, false);
	prevent_generated_address(stack);
}

void stack_bring_up(struct stack *stack, size_t mtu)
{
	struct request request;
	struct ifinfomsg *link = begin_link(&request, RTM_SETLINK, stack->index);
	int error;

	link->ifi_flags = link->ifi_change = IFF_UP;
	mnl_attr_put_u32(header_of(&request), IFLA_MTU, (uint32_t)mtu);
	error = call(stack, &request, NULL, NULL);
	if (error)
		die("cannot bring %s up: %s", stack->name, strerror(-error));
}

/* Before Linux 5.0 this fails, and the interface always has a carrier. */
void stack_set_carrier(const struct stack *stack, bool is_on)
{
	ioctl(stack->tun, TUNSETCARRIER, &(int){ is_on });
}

static uint8_t family_of(const struct in6_addr *address)
{
	return IN6_IS_ADDR_V4MAPPED(address) ? AF_INET : AF_INET6;
}

static void put_address(struct request *request, uint16_t type, const struct in6_addr *address)
{
	size_t size = family_of(address) == AF_INET ? 4 : 16;

	mnl_attr_put(header_of(request), type, size, address->s6_addr + 16 - size);
}

/* Returns false, and leaves @address alone, if the message has no such attribute. */
static bool get_address(const struct nlmsghdr *message, size_t fixed_size, uint16_t type,
			struct in6_addr *address)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, message, (unsigned int)fixed_size) {
		size_t size = mnl_attr_get_payload_len(attribute);

		if (mnl_attr_get_type(attribute) == type && (size == 4 || size == 16)) {
			*address = ipv4_mapped(0);
			memcpy(address->s6_addr + 16 - size, mnl_attr_get_payload(attribute), size);
			return true;
		}
	}
	return false;
}

int stack_add_address(struct stack *stack, const struct ipoib_prefix *prefix)
{
	struct request request;
	struct ifaddrmsg *fixed =
		begin(&request, RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, sizeof(*fixed));
	int error;

	*fixed = (struct ifaddrmsg){ .ifa_family = family_of(&prefix->address),
				     .ifa_prefixlen = (uint8_t)prefix->length,
				     .ifa_index = stack->index };
	if (fixed->ifa_family == AF_INET6)
		fixed->ifa_flags = IFA_F_NODAD;
	put_address(&request, IFA_LOCAL, &prefix->address);
	error = call(stack, &request, NULL, NULL);
	return error == -EEXIST ? 0 : error;
}

int stack_changes_fd(const struct stack *stack)
{
	return mnl_socket_get_fd(stack->changes);
}

/* What has changed does not matter, so neither does a notice that was lost. */
void stack_take_changes(struct stack *stack)
{
	char byte;

	while (recv(stack_changes_fd(stack), &byte, 1, 0) >= 0 || errno == ENOBUFS)
		;
	memset(stack->hops, 0, sizeof(stack->hops));
}

struct address_list {
	uint32_t index;
	struct ipoib_prefix *addresses;
	size_t count;
};

static int take_address(const struct nlmsghdr *message, void *argument)
{
	const struct ifaddrmsg *fixed = mnl_nlmsg_get_payload(message);
	struct ipoib_prefix prefix = { .length = fixed->ifa_prefixlen };
	struct address_list *list = argument;

	if (fixed->ifa_index == list->index &&
	    (get_address(message, sizeof(*fixed), IFA_LOCAL, &prefix.address) ||
	     get_address(message, sizeof(*fixed), IFA_ADDRESS, &prefix.address)) &&
	    list->count++ < IPOIB_MAX_ADDRESSES)
		list->addresses[list->count - 1] = prefix;
	return MNL_CB_OK;
}

size_t stack_addresses(struct stack *stack, struct ipoib_prefix addresses[IPOIB_MAX_ADDRESSES])
{
	struct address_list list = { stack->index, addresses, 0 };
	struct request request;

	begin(&request, RTM_GETADDR, NLM_F_DUMP, sizeof(struct ifaddrmsg));
	while (call(stack, &request, take_address, &list) == -EINTR)
		list.count = 0;
	return list.count;
}

static int take_link(const struct nlmsghdr *message, void *argument)
{
	const struct ifinfomsg *fixed = mnl_nlmsg_get_payload(message);
	struct link_state *state = argument;
	const struct nlattr *attribute;

	state->is_up = fixed->ifi_flags & IFF_UP;
	mnl_attr_for_each(attribute, message, sizeof(*fixed)) {
		if (mnl_attr_get_type(attribute) == IFLA_MTU)
			state->mtu = mnl_attr_get_u32(attribute);
	}
	return MNL_CB_OK;
}

struct link_state stack_link_state(struct stack *stack)
{
	struct link_state state = { 0 };
	struct request request;

	begin_link(&request, RTM_GETLINK, stack->index);
	if (call(stack, &request, take_link, &state) == -ENODEV)
		die("%s has been deleted, or moved to another network namespace", stack->name);
	return state;
}

static int take_route(const struct nlmsghdr *message, void *hop)
{
	const struct rtmsg *route = mnl_nlmsg_get_payload(message);

	if (route->rtm_type == RTN_BROADCAST)
		*(struct in6_addr *)hop = ipv4_mapped(INADDR_BROADCAST);
	else
		get_address(message, sizeof(*route), RTA_GATEWAY, hop);
	return MNL_CB_OK;
}

struct in6_addr stack_next_hop(struct stack *stack, const struct in6_addr *destination)
{
	size_t slot = hash_u64(destination->s6_addr32[3] ^ destination->s6_addr32[1]) % CACHED_HOPS;
	struct request request;
	struct rtmsg *route;

	if (IN6_ARE_ADDR_EQUAL(&stack->hops[slot].destination, destination))
		return stack->hops[slot].hop;
	stack->hops[slot].destination = stack->hops[slot].hop = *destination;
	route = begin(&request, RTM_GETROUTE, 0, sizeof(*route));
	route->rtm_family = family_of(destination);
	route->rtm_dst_len = route->rtm_family == AF_INET ? 32 : 128;
	put_address(&request, RTA_DST, destination);
	mnl_attr_put_u32(header_of(&request), RTA_OIF, stack->index);
	call(stack, &request, take_route, &stack->hops[slot].hop);
	return stack->hops[slot].hop;
}
