/*
 * /dev/infiniband/rdma_cm: the kernel interface of <rdma/rdma_user_cm.h>, on which the stock
 * librdmacm runs. ucma_hooks.c owns the descriptors; the other files serve the commands, under
 * cm_lock(), with Linux's states, errors and events.
 */
#pragma once

#include <netinet/in.h> /* First, or the next defines a struct in6_addr of its own. */
#include <rdma/rdma_user_cm.h>

#include "device/cm/client.h"
#include "device/engine/engine.h"

#define UCMA_PATH "/dev/infiniband/rdma_cm"

/* From librdmacm's headers, which cannot be included beside the kernel's. */
enum ucma_event_type {
	UCMA_ADDR_RESOLVED,
	UCMA_ADDR_ERROR,
	UCMA_ROUTE_RESOLVED,
	UCMA_ROUTE_ERROR,
	UCMA_CONNECT_REQUEST,
	UCMA_CONNECT_RESPONSE,
	UCMA_CONNECT_ERROR,
	UCMA_UNREACHABLE,
	UCMA_REJECTED,
	UCMA_ESTABLISHED,
	UCMA_DISCONNECTED,
	UCMA_DEVICE_REMOVAL,
	UCMA_MULTICAST_JOIN,
	UCMA_MULTICAST_ERROR,
	UCMA_ADDR_CHANGE,
	UCMA_TIMEWAIT_EXIT,
	UCMA_USER = 18,
	UCMA_INTERNAL,
};

/* struct sockaddr_ib. Its numbers are big-endian. */
struct ib_socket_address {
	uint16_t family;
	uint16_t pkey;
	uint32_t flow_info;
	struct in6_addr gid;
	uint64_t service_id;
	uint64_t service_mask;
	uint64_t scope_id;
};

union ucma_address {
	sa_family_t family;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
	struct ib_socket_address ib;
};

/* A command of Linux 6.18, which older headers lack. */
struct ucma_write_event {
	uint32_t id;
	uint32_t reserved;
	uint32_t event;
	uint32_t status;
	uint64_t argument;
};

enum ucma_state {
	UCMA_IDLE,
	UCMA_BOUND,
	UCMA_RESOLVING,
	UCMA_HAS_ADDRESS,
	UCMA_HAS_ROUTE,
	UCMA_CONNECTING, /* And all that follows: the view knows the rest. */
	UCMA_LISTENING,
	UCMA_MEMBERSHIP, /* Not an id, but one of an id's multicast groups. */
};

struct ucma_id {
	struct cm_id *core;
	uint32_t handle;
	uint64_t uid;
	enum ucma_state state;
	uint16_t port_space;
	uint8_t qp_type;
	bool has_device;
	bool has_path;
	union ucma_address source;
	union ucma_address destination;
	struct cm_bind binding; /* What goes with its resolution, unless the family is 0. */
	struct path_record path; /* Its GIDs are known from address resolution on. */
	uint32_t qkey;
	uint32_t psn;

	uint8_t tos;
	uint8_t ack_timeout;
	bool has_ack_timeout;
	bool shares_port;
	bool family_only;
	bool has_family_only;

	struct list memberships;
	struct list sibling; /* These two are a membership's. */
	struct ucma_id *member;
};

struct ucma_call {
	struct cm_channel *channel;
	struct ucma_id *id;
	/* Zeroes stand in for what an older librdmacm leaves out. */
	union {
		struct rdma_ucm_create_id create_id;
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_addr resolve_addr;
		struct rdma_ucm_resolve_route resolve_route;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_init_qp_attr init_qp_attr;
		struct rdma_ucm_set_option set_option;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join_ip;
		struct rdma_ucm_join_mcast join;
		struct rdma_ucm_migrate_id migrate;
		struct ucma_write_event write_event;
	} in;
	void *out; /* Has at least the room that the table of commands asks for. */
	size_t out_size;
};

typedef int ucma_handler(struct ucma_call *call);

/* ucma_hooks.c */

/* Returns a descriptor or an errno. Takes the lock itself. */
int ucma_open(int flags);
/* NULL if @fd is no open channel. */
struct cm_channel *ucma_channel_of(int fd);

/* ucma.c */

/* Whether a write() has a known command's header, and just the size that this gives. */
bool ucma_is_command(const void *buffer, size_t size);
/* Carries out one write() to @channel, or asks to be called again soon. */
#define UCMA_NOT_YET 1
int ucma_execute(struct cm_channel *channel, const void *buffer, size_t size);
void ucma_close_channel(struct cm_channel *channel);
void ucma_forget_ids(void);

/* An id with a handle and nothing else, or NULL. */
struct ucma_id *ucma_id_allocate(void);
/* Also destroys its core and its memberships. */
void ucma_id_free(struct ucma_id *id);
void ucma_respond(struct ucma_call *call, const void *response, size_t size);
int ucma_raise(struct ucma_id *id, enum ucma_event_type event, int status);

static inline const struct cm_host *ucma_host(const struct ucma_id *id)
{
	return &id->core->channel->client->hosts[cm_id_rail(id->core)];
}

static inline const struct profile *ucma_profile(const struct ucma_id *id)
{
	return engine_port(id->core->channel->client->engine, cm_id_rail(id->core))->profile;
}

static inline uint8_t ucma_port_num(const struct ucma_id *id)
{
	return id->has_device ? rail_port_num(cm_id_rail(id->core)) : 0;
}

static inline uint16_t ucma_pkey(const struct ucma_id *id)
{
	return id->path.pkey ? id->path.pkey :
			       cm_client_pkey(id->core->channel->client, cm_id_rail(id->core));
}

/* ucma_address.c */

/* Returns 0 for an unknown family. */
size_t ucma_address_size(const union ucma_address *address);
/* The IP address, with IPv4 mapped, or the GID. A wildcard is all zeroes. */
struct in6_addr ucma_address_host(const union ucma_address *address);
uint16_t ucma_address_port(const union ucma_address *address);
union ucma_address ucma_ip_address(int family, const struct in6_addr *host, uint16_t port);
uint64_t ucma_service_id(const struct ucma_id *id, const union ucma_address *address);
/* Takes a resolving id to the state that @reply leaves it in. */
void ucma_finish_resolve(struct ucma_id *id, const struct cm_reply *reply);
/* That of the event which reports @reply. */
int ucma_resolution_status(const struct cm_reply *reply);
int ucma_bind_to(struct ucma_id *id, const union ucma_address *address);

ucma_handler ucma_bind, ucma_bind_ip, ucma_resolve_addr, ucma_resolve_ip, ucma_resolve_route;

/* ucma_query.c */

ucma_handler ucma_query, ucma_query_route, ucma_set_option;

/* ucma_connect.c */

/* Where the program's own private data starts in a request. */
size_t ucma_private_data_offset(const struct ucma_id *id);

ucma_handler ucma_listen, ucma_connect, ucma_accept, ucma_reject, ucma_disconnect, ucma_notify,
	ucma_init_qp_attr;

/* ucma_event.c */

ucma_handler ucma_get_event, ucma_write_event;

/* ucma_multicast.c */

ucma_handler ucma_join, ucma_join_ip;
