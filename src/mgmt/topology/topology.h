/* The nodes, their cables, and how a MAD crosses them: what the rest of the subnet stands on. */
#pragma once

#include <errno.h>

#include "base/bytes.h"
#include "mgmt/subnet.h"

#define LINEAR_BLOCK_LIDS 64
#define MULTICAST_BLOCK_LIDS 32
#define BLOCK_PKEYS 32

/* 4.096 µs times two to this: a second. */
#define RESPONSE_TIME 18

/* PortInfo's capabilities. */
enum {
	CAN_MANAGE = IBV_PORT_SM,
	CAN_TRAP = IBV_PORT_TRAP_SUP,
	HAS_SYSTEM_GUID = IBV_PORT_SYS_IMAGE_GUID_SUP,
	HAS_EXTENDED_SPEEDS = IBV_PORT_EXTENDED_SPEEDS_SUP,
	HAS_CAPABILITIES2 = IBV_PORT_CAP_MASK2_SUP,
	HAS_CM = IBV_PORT_CM_SUP,
	TRAPS_ON_CAPABILITIES = IBV_PORT_CAP_MASK_NOTICE_SUP,
	CAN_REREGISTER = IBV_PORT_CLIENT_REG_SUP,
};

/* Declares @node, which visits the switches, and then the hosts. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator. */
#define for_each_node(node, subnet) \
	for (struct subnet_node *node = (subnet)->switches[0]; node; node = node_after(node))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct hashmap_key gid_key(const struct in6_addr *gid)
{
	return (struct hashmap_key){ load_be64(gid->s6_addr), load_be64(gid->s6_addr + 8) };
}

/* transmit.c */

/* A MAD that has come in at a port, and waits in `arrivals` for subnet_run(). */
struct arrival {
	struct list node;
	struct subnet_port *port;
	struct mad_packet packet;
};

/* Sends a MAD from @node. Returns -EINVAL for a directed route that cannot start there. */
int subnet_transmit(struct subnet_node *node, const struct mad_packet *packet);
/* Sends back to its sender a request that has been turned into its response. */
void subnet_respond(struct subnet_node *node, const struct mad_packet *packet);
void subnet_timer_start(struct subnet *subnet, struct subnet_timer *timer, uint64_t delay_ns);
void subnet_timer_stop(struct subnet *subnet, struct subnet_timer *timer);

/* cabling.c */

int topology_init(struct subnet *subnet);
void topology_destroy(struct subnet *subnet);

/* node.c */

struct subnet_node *node_after(const struct subnet_node *node);
/* Both return NULL if there is no such node. */
struct subnet_node *node_by_lid(const struct subnet *subnet, uint16_t lid);
struct subnet_node *node_by_gid(const struct subnet *subnet, const struct in6_addr *gid);
/* The entry that would take a packet with @pkey, or -ENOENT. */
int node_match_pkey(const struct subnet_node *node, uint16_t pkey);

/* link.c */

/* To be called when anything in a port's PortInfo, or in its node's P_Keys, has been set. */
void port_publish(struct subnet_port *port);
void port_set_state(struct subnet_port *port, enum ibv_port_state state);
/* A switch tells of a link's change, and a host of new capabilities. */
void trap_raise(struct subnet_node *node);
void trap_repress(struct subnet_node *node, uint64_t tid);
/* Repeats the trap, if there is one, without delay. */
void trap_hurry(struct subnet_node *node);

/* route.c */

struct walk {
	bool is_smp; /* Those also cross links that are not active. */
	bool is_real; /* Whether the ports are to count a MAD. */
	/* If not NULL, sees the near end of each cable that is crossed. */
	void (*visit)(struct walk *walk, struct subnet_port *port);
};

/* Follows the forwarding tables, and returns the port at which the packet arrives, or NULL. */
struct subnet_port *route_by_lid(struct walk *walk, const struct subnet_node *from, uint16_t dlid);
/* The same for a directed-route SMP, which becomes what would arrive. */
struct subnet_port *route_directed(struct walk *walk, const struct subnet_node *from,
				   struct mad_packet *packet);
bool route_can_start(const struct subnet_node *from, const struct mad *smp);
