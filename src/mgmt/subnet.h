/*
 * An InfiniBand subnet: hosts on switches, an agent for subnet management and one for performance
 * on each node, and a subnet manager with its administrator that works until another one starts.
 * It carries management datagrams, and tells its owner where other packets would get to.
 *
 * It makes no system call and reads no clock. Set `now_ns` before any call, and follow calls with
 * subnet_run(). The callbacks must not call back in, except to read.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/deadlines.h"
#include "base/hashmap.h"
#include "base/list.h"
#include "wire/grh.h"
#include "wire/mgmt.h"
#include "wire/pkey.h"
#include "wire/port.h"

/* Each leaf has its hosts on its first ports. From the second leaf on, spines join them. */
#define SWITCH_PORTS 36
#define HOSTS_PER_LEAF 32
#define MAX_LEAVES 32
#define SPINES 2
#define SUBNET_MAX_HOSTS (MAX_LEAVES * HOSTS_PER_LEAF)
#define MAX_SWITCHES (MAX_LEAVES + SPINES)

/* A quarter of a second, which makes a QP's timeout and the time-wait half a second. */
#define PACKET_LIFE 16

#define NO_PORT 0xff
/* The multicast table has a mask of 16 ports in each position. */
#define MASK_POSITIONS (SWITCH_PORTS / 16 + 1)

enum node_type {
	NODE_HOST = 1,
	NODE_SWITCH = 2,
};

/* The first eight are in pairs: what is sent, and then what is received. */
enum link_counter {
	LINK_WORDS_SENT,
	LINK_WORDS_RECEIVED,
	LINK_PACKETS_SENT,
	LINK_PACKETS_RECEIVED,
	LINK_UNICASTS_SENT,
	LINK_UNICASTS_RECEIVED,
	LINK_MULTICASTS_SENT,
	LINK_MULTICASTS_RECEIVED,
	LINK_DISCARDS,
	LINK_RECEIVE_ERRORS,
	LINK_RELAY_ERRORS,
	LINK_DOWNS,
	LINK_COUNTER_COUNT,
};

struct link_counters {
	uint64_t values[LINK_COUNTER_COUNT];
	uint64_t pkey_violations;
	uint64_t qkey_violations;
};

struct subnet;

struct subnet_timer {
	struct deadline deadline;
	void (*fire)(struct subnet *subnet, struct subnet_timer *timer);
};

struct subnet_port {
	struct subnet_node *node;
	struct subnet_port *peer; /* At the other end of the cable, or NULL. */
	uint8_t number;
	uint32_t rate; /* In units of 100 Mbit/s. */
	struct port_info info;
	struct link_counters counted; /* Here, as opposed to by a host's adapter. */
	struct link_counters cleared;
};

struct forwarding {
	struct switch_info info;
	uint8_t linear[FIRST_MULTICAST_LID];
	uint16_t multicast[MULTICAST_LIDS + 1][MASK_POSITIONS];
};

/* It is repeated until the subnet manager represses it. */
struct trap {
	struct subnet_timer timer;
	uint64_t tid;
	uint64_t interval_ns;
	uint8_t port; /* The last that changed. */
};

struct subnet_node {
	struct subnet *subnet;
	void *owner; /* NULL for a switch. */
	uint16_t index; /* Among the hosts, or among the switches. */
	uint16_t usual_lid;
	struct node_info info;
	struct node_description description;
	struct subnet_port *end; /* The port that has the LID: a switch's 0, or a host's. */
	struct subnet_node *other_port; /* An adapter with two has a node for each. Or NULL. */
	uint16_t pkeys[MAX_PKEYS];
	uint64_t m_key_expiry_ns; /* 0 unless the lease is running out. */
	struct forwarding *forwarding; /* NULL for a host. */
	struct trap trap;
	struct list clients;
	struct joiner *joiner;
	struct subnet_port ports[];
};

/* A MAD on a cable. */
struct mad_packet {
	struct mad mad;
	uint16_t slid;
	uint16_t dlid;
	uint16_t pkey;
	uint8_t sl;
	uint8_t source_qpn;
	uint32_t dest_qpn;
	bool has_grh;
	struct grh grh;
};

struct subnet_ops {
	/* A host's PortInfo or P_Keys may have changed. */
	void (*port_changed)(struct subnet *subnet, struct subnet_node *host);
	/* A subnet manager asks a host's clients to join their groups again. */
	void (*reregister)(struct subnet *subnet, struct subnet_node *host);
	bool (*is_unplugged)(struct subnet *subnet, const struct subnet_node *host);
	/* Sees each MAD, and returns false to lose it. @to is NULL if it is lost anyway. */
	bool (*carry)(struct subnet *subnet, const struct subnet_node *from,
		      const struct subnet_node *to, const struct mad_packet *packet);
	/* A MAD has come to a node, and was malformed or for nobody there. */
	void (*dropped)(struct subnet *subnet, const struct subnet_node *node);
	/* Adds all that a host's adapter has ever counted. */
	void (*add_counters)(struct subnet *subnet, const struct subnet_node *host,
			     struct link_counters *counters);
	/* A manager has cleared those of a host's counters whose bits are in @mask. */
	void (*counters_cleared)(struct subnet *subnet, struct subnet_node *host, uint32_t mask);
};

struct subnet {
	const struct subnet_ops *ops;
	uint64_t now_ns;
	uint32_t vendor_id;

	struct subnet_node *hosts[SUBNET_MAX_HOSTS];
	struct subnet_node *switches[MAX_SWITCHES]; /* The first leaf, the spines, other leaves. */
	uint32_t host_count;
	uint32_t switch_count;
	/* subnet_reaches() may give other answers, for all or for some hosts. The owner clears
	 * both. */
	bool routes_changed;
	uint64_t rerouted[SUBNET_MAX_HOSTS / 64];

	struct list arrivals;
	struct deadlines deadlines;
	struct hashmap sends;
	struct hashmap receptions;
	size_t held_bytes; /* In those two. */
	uint32_t last_client;
	uint32_t last_trap;

	uint32_t other_managers; /* The built-in one works while this is 0. */
	uint32_t manager_activity;
	bool needs_sweep;
	struct manager *manager;
	struct sa *sa;
};

/* What a host's adapter says about itself. Widths and speeds are as in struct ibv_port_attr. */
struct host_adapter {
	char description[sizeof(struct node_description) + 1];
	uint64_t node_guid; /* These three may be 0 for an adapter with one port. */
	uint8_t port_num;
	uint8_t port_count;
	uint16_t device_id;
	uint32_t revision;
	uint16_t pkey_count;
	uint8_t mtu;
	uint8_t width;
	uint8_t speed;
	uint32_t rate;
};

/* Returns -ENOMEM, or 0. Either way subnet_destroy() follows, after the owner's clients are gone.
 */
int subnet_init(struct subnet *subnet, const struct subnet_ops *ops, uint32_t vendor_id);
void subnet_destroy(struct subnet *subnet);

/* Delivers the MADs that are under way, and runs the timers that are due. */
void subnet_run(struct subnet *subnet);

static inline uint64_t subnet_deadline_ns(const struct subnet *subnet)
{
	return deadlines_next_ns(&subnet->deadlines);
}

/*
 * Cables a host to the next free port, adding switches if need be, and leaves its link down until
 * subnet_train_link(). Returns NULL if memory is short, or the subnet is full.
 */
struct subnet_node *subnet_add_host(struct subnet *subnet, void *owner, uint64_t guid, uint16_t lid,
				    const struct host_adapter *adapter);
void subnet_describe_host(struct subnet_node *host, const struct host_adapter *adapter);

/* Takes the link at @port down, and then up to INIT if it is cabled and both ends are enabled. */
void subnet_train_link(struct subnet_port *port);

/* Says that a subnet manager has started on @host, or has ended. */
void subnet_set_manager(struct subnet_node *host, bool runs);

/* Whether data that has entered the switch @from gets to the host @to. */
bool subnet_reaches(const struct subnet_node *from, const struct subnet_node *to);

static inline bool port_takes_data(const struct subnet_port *port)
{
	return port->info.state == IBV_PORT_ARMED || port->info.state == IBV_PORT_ACTIVE;
}

/* The port of a host's adapter that a manager means by @number. */
static inline struct subnet_port *host_port(const struct subnet_node *host, uint32_t number)
{
	const struct subnet_node *other = host->other_port;

	return other && other->end->number == number ? other->end : host->end;
}

static inline uint16_t node_lid(const struct subnet_node *node)
{
	return node->end->info.lid;
}

static inline uint16_t node_last_lid(const struct subnet_node *node)
{
	return node_lid(node) | lid_path_bits(UINT16_MAX, node->end->info.lmc);
}

static inline bool node_has_lid(const struct subnet_node *node, uint16_t lid)
{
	return node_lid(node) && lid_belongs_to(lid, node_lid(node), node->end->info.lmc);
}

struct in6_addr node_gid(const struct subnet_node *node);
