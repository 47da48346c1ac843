/*
 * The kernel's RDMA netlink family, as far as `rdma dev` and `rdma link` need it. A program gets a
 * socket of a family that has no kernel behind it, so that only sendto() needs our help. librdmacm
 * uses sendmsg(), is refused, and reads sysfs: it must not hear of the machine's own devices.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>

#include "base/sys.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/port_file.h"

struct reply {
	struct nlmsghdr header;
	char attributes[512];
};

struct exchange {
	int fd; /* Ours, which the replies come from. */
	struct sockaddr_nl asker;
	struct nlmsghdr request;
	uint32_t device; /* Counted from 0, or MAX_DEVICES if the request names none. */
	uint32_t port; /* Or 0. */
	struct devices *devices;
};

static struct reply begin_reply(const struct exchange *exchange, uint16_t type)
{
	bool is_dump = (exchange->request.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;

	return (struct reply){ .header = { NLMSG_HDRLEN, type, is_dump ? NLM_F_MULTI : 0,
					   exchange->request.nlmsg_seq, exchange->asker.nl_pid } };
}

static void put_bytes(struct reply *reply, const void *bytes, size_t size)
{
	memcpy(reply->attributes + reply->header.nlmsg_len - NLMSG_HDRLEN, bytes, size);
	reply->header.nlmsg_len += NLMSG_ALIGN(size);
}

static void put(struct reply *reply, uint16_t type, const void *value, size_t size)
{
	put_bytes(reply, &(struct nlattr){ (uint16_t)(NLA_HDRLEN + size), type }, NLA_HDRLEN);
	put_bytes(reply, value, size);
}

#define PUT(reply, name, type, value) \
	put(reply, RDMA_NLDEV_ATTR_##name, &(type){ (type)(value) }, sizeof(type))
#define PUT_TEXT(reply, name, text) put(reply, RDMA_NLDEV_ATTR_##name, text, strlen(text) + 1)

static void send_reply(const struct exchange *exchange, const struct reply *reply)
{
	sys_call(sendto, exchange->fd, reply, (size_t)reply->header.nlmsg_len, MSG_DONTWAIT,
		 &exchange->asker, sizeof(exchange->asker));
}

static uint64_t read_number(const struct rail *port, const char *name)
{
	return strtoull(port_file_read(port, name).bytes, NULL, 0);
}

static uint64_t read_subnet_prefix(const struct rail *port)
{
	const struct profile_text gid = port_file_read(port, "gids/0");
	uint64_t prefix = 0;

	for (size_t group = 0; group < 4; group++)
		prefix = prefix << 16 | strtoul(gid.bytes + group * strlen("0000:"), NULL, 16);
	return prefix;
}

static struct reply begin_device(const struct exchange *exchange, const struct rail *port,
				 uint32_t port_index)
{
	struct reply reply = begin_reply(exchange, exchange->request.nlmsg_type);

	PUT(&reply, DEV_INDEX, uint32_t, rail_device(port->spec.rail));
	PUT_TEXT(&reply, DEV_NAME, port->spec.device);
	PUT(&reply, PORT_INDEX, uint32_t, port_index);
	return reply;
}

static void send_device(const struct exchange *exchange, const struct rail *first)
{
	struct reply reply = begin_device(exchange, first, first->spec.port_count);
	uint64_t guid = rail_guid(first->spec.name, first->spec.rail);

	PUT_TEXT(&reply, FW_VERSION, first->profile.fw_ver);
	PUT(&reply, NODE_GUID, uint64_t, guid);
	PUT(&reply, SYS_IMAGE_GUID, uint64_t, guid);
	PUT(&reply, DEV_NODE_TYPE, uint8_t,
	    first->profile.transport == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA);
	send_reply(exchange, &reply);
}

static void send_port(const struct exchange *exchange, const struct rail *port)
{
	struct reply reply = begin_device(exchange, port, rail_port_num(port->spec.rail));

	if (port->spec.is_ethernet) {
		PUT(&reply, NDEV_INDEX, uint32_t, port->spec.netdev.index);
		PUT_TEXT(&reply, NDEV_NAME, port->spec.netdev.name);
	} else {
		PUT(&reply, CAP_FLAGS, uint64_t, read_number(port, "cap_mask"));
		PUT(&reply, SUBNET_PREFIX, uint64_t, read_subnet_prefix(port));
		PUT(&reply, LID, uint32_t, read_number(port, "lid"));
		PUT(&reply, SM_LID, uint32_t, read_number(port, "sm_lid"));
		PUT(&reply, LMC, uint8_t, read_number(port, "lid_mask_count"));
	}
	PUT(&reply, PORT_STATE, uint8_t, read_number(port, "state"));
	PUT(&reply, PORT_PHYS_STATE, uint8_t, read_number(port, "phys_state"));
	send_reply(exchange, &reply);
}

static int send_matches(const struct exchange *exchange)
{
	uint16_t type = exchange->request.nlmsg_type;
	bool wants_ports = type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET);
	int error = -EINVAL;

	if (!wants_ports && type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET))
		return -EOPNOTSUPP;
	for_each_rail(rail, exchange->devices->rail_set) {
		uint32_t port = wants_ports ? exchange->port : 1;

		if ((exchange->device != MAX_DEVICES && exchange->device != rail_device(rail)) ||
		    (port && port != rail_port_num(rail)))
			continue;
		(wants_ports ? send_port : send_device)(exchange, &exchange->devices->rails[rail]);
		error = 0;
	}
	return error;
}

static void send_end(const struct exchange *exchange, int error)
{
	struct reply reply = begin_reply(exchange, NLMSG_DONE);

	if (!error && reply.header.nlmsg_flags) {
		put_bytes(&reply, &error, sizeof(error));
	} else if (error || exchange->request.nlmsg_flags & NLM_F_ACK) {
		reply.header.nlmsg_type = NLMSG_ERROR;
		reply.header.nlmsg_flags = NLM_F_CAPPED;
		put_bytes(&reply, &(struct nlmsgerr){ error, exchange->request },
			  sizeof(struct nlmsgerr));
	} else {
		return;
	}
	send_reply(exchange, &reply);
}

static void read_request(struct exchange *exchange, const char *bytes, size_t size)
{
	struct {
		struct nlattr header;
		uint32_t value;
	} attribute;

	memcpy(&exchange->request, bytes, sizeof(exchange->request));
	for (size_t at = NLMSG_HDRLEN; at + sizeof(attribute) <= size;
	     at += NLA_ALIGN(max_u32(attribute.header.nla_len, NLA_HDRLEN))) {
		memcpy(&attribute, bytes + at, sizeof(attribute));
		if (attribute.header.nla_type == RDMA_NLDEV_ATTR_DEV_INDEX)
			exchange->device =
				attribute.value < MAX_DEVICES ? attribute.value : UINT32_MAX;
		else if (attribute.header.nla_type == RDMA_NLDEV_ATTR_PORT_INDEX)
			exchange->port = attribute.value;
	}
}

static bool is_ours(int fd, const struct sockaddr_nl *to)
{
	socklen_t size = sizeof(int);
	int protocol;

	return to && to->nl_family == AF_NETLINK && !to->nl_pid &&
	       !sys_call(getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) &&
	       protocol == NETLINK_USERSOCK;
}

__attribute__((noinline)) static long answer(int fd, const void *request, size_t size)
{
	struct exchange exchange = { .device = MAX_DEVICES };
	socklen_t address_size = sizeof(exchange.asker);
	struct settings settings;

	if (size < NLMSG_HDRLEN || sys_call(getsockname, fd, &exchange.asker, &address_size) ||
	    settings_from_environment(&settings) || devices_load(&exchange.devices, &settings))
		return -EINVAL;
	exchange.asker.nl_groups = 0;
	exchange.fd = (int)sys_call(socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_USERSOCK);
	if (exchange.fd >= 0) {
		read_request(&exchange, request, size);
		send_end(&exchange, send_matches(&exchange));
		sys_close(exchange.fd);
	}
	devices_free(exchange.devices);
	return exchange.fd < 0 ? exchange.fd : (long)size;
}

HOOK int socket(int domain, int type, int protocol)
{
	bool is_rdma = domain == AF_NETLINK && protocol == NETLINK_RDMA;

	return real_libc()->socket(domain, type, is_rdma ? NETLINK_USERSOCK : protocol);
}

HOOK ssize_t sendto(int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG to,
		    socklen_t to_size)
{
	ssize_t result = real_libc()->sendto(fd, bytes, size, flags, to, to_size);

	if (likely(result >= 0) || errno != ECONNREFUSED || to_size < sizeof(struct sockaddr_nl) ||
	    !is_ours(fd, (const void *)to.__sockaddr__))
		return result;
	return libc_result(answer(fd, bytes, size));
}
