/*
 * The memory that a whole fabric shares. The directory tells a sender where a packet goes without
 * a call to the agent, which alone can write to it. The doorbells wake sleeping processes.
 */
#pragma once

#include <errno.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <string.h>

#include "base/sys.h"
#include "base/util.h"
#include "control/settings/fate.h"
#include "control/settings/identity.h"
#include "control/shared/races.h"
#include "wire/pkey.h"
#include "wire/port.h"

/* Of entries for ports. A host's first stands for it, and any further ones lead back there. */
#define MAX_HOSTS 1024
#define MAX_PROCESSES 4096

/* QP and XRC SRQ numbers are unique in the fabric. A process takes them a block at a time. */
#define BLOCK_NUMBERS 1024
#define FABRIC_BLOCKS ((1 << 24) / BLOCK_NUMBERS)
#define PROCESS_BLOCKS 320
#define PROCESS_NUMBERS (PROCESS_BLOCKS * BLOCK_NUMBERS)

/* A process id is never 0, and names one stay in the fabric. Its slot is reused by later ones. */
static inline uint32_t process_slot(uint32_t id)
{
	return id % MAX_PROCESSES;
}

/* Who has a block of numbers. */
struct block_owner {
	_Alignas(8) uint32_t process; /* 0 for nobody. */
	uint16_t host; /* It stays when the process has gone. */
	uint16_t ordinal; /* Which of that process's blocks this is. */
};

/* Why a physical link is down. Each holds until whoever set it takes it back. */
enum outage {
	OUTAGE_CABLE = 1 << 0, /* `verbena fault link down` */
	OUTAGE_POWER = 1 << 1, /* `verbena fault power off` */
	OUTAGE_SWITCH = 1 << 2, /* The switch's end is disabled. */
	OUTAGE_DISABLED = 1 << 3, /* The host's own end is. */
	OUTAGE_UNPLUGGED = 1 << 4, /* Its profile says that it is down. */
};

/* In the order in which a program hears of changes that come together. */
enum port_event {
	PORT_EVENT_ERR,
	PORT_EVENT_LID,
	PORT_EVENT_GID,
	PORT_EVENT_PKEY,
	PORT_EVENT_SM,
	PORT_EVENT_REREGISTER,
	PORT_EVENT_ACTIVE,
	PORT_EVENT_FATAL, /* Of the whole device. */
	PORT_EVENT_COUNT,
};

/* An entry of an Ethernet port's table. PORT_EVENT_GID follows each change. */
struct port_gid {
	struct in6_addr gid; /* All zeroes if it is empty. */
	bool is_v1;
};

static inline bool port_gids_are_equal(const struct port_gid a[MAX_GIDS],
				       const struct port_gid b[MAX_GIDS])
{
	for (int index = 0; index < MAX_GIDS; index++) {
		if (a[index].is_v1 != b[index].is_v1 ||
		    !IN6_ARE_ADDR_EQUAL(&a[index].gid, &b[index].gid))
			return false;
	}
	return true;
}

/* The atomic fields follow struct port_attr in agent/fabric/port.h. */
struct directory_host {
	_Alignas(CACHE_LINE) uint64_t guid;
	_Atomic uint16_t lid; /* 0 on Ethernet. */
	_Atomic uint8_t lmc;
	bool is_ethernet;
	struct in6_addr address;
	uint8_t rail;
	uint16_t first; /* The entry of its host's rail 0. */
	_Atomic uint32_t rail_set; /* In that entry: the rails that the host has. */

	_Atomic uint8_t state;
	_Atomic uint8_t physical_state;
	_Atomic uint8_t outages;
	_Atomic uint8_t sm_sl;
	_Atomic uint8_t subnet_timeout;
	_Atomic uint16_t sm_lid;
	_Atomic uint32_t capabilities;
	_Atomic uint64_t subnet_prefix;
	_Atomic uint16_t pkeys[MAX_PKEYS];
	/* How many there have ever been, so that a process misses none, however late it looks. */
	_Atomic uint32_t events[PORT_EVENT_COUNT];

	uint16_t rails[MAX_RAILS]; /* The entry of each in `rail_set`. */
	bool is_routed; /* Routers part it from the hosts of other IP subnets. */
	struct port_gid gids[MAX_GIDS];

	/* From `verbena fault set`. Whoever reads them during a change is soon told of another. */
	struct packet_faults faults;
	_Atomic uint32_t fault_changes; /* Raised after each. */
};

/* Why packets from one host do not reach another. */
enum path_break {
	PATH_BREAK_SOURCE_DOWN = 1 << 0,
	PATH_BREAK_TARGET_DOWN = 1 << 1,
	PATH_BREAK_PARTITION = 1 << 2, /* `verbena fault partition` */
	PATH_BREAK_TOPOLOGY = 1 << 3, /* The subnet's switches have no way there. */
	/* For a moment: a QP at either end may be one that is to fail, and has not heard yet. */
	PATH_BREAK_ORDERS = 1 << 4,
};

/* In place of a host's index: whatever is reached by UDP. */
#define OUTSIDE_FABRIC MAX_HOSTS

#define MAX_ORDERS 256

/* The QPs that a process is to fail. Its view says how far it has come. */
struct qp_orders {
	_Atomic uint32_t issued;
	_Atomic uint32_t numbers[MAX_ORDERS];
};

struct directory_agent {
	uint64_t fabric; /* Tells this fabric from a later one of the same name. */
	_Atomic uint32_t life; /* A robust futex, or 0 where there are none. */
	_Atomic uint32_t generation; /* Counts the agents that the fabric has had. */
	_Atomic bool is_down; /* The agent has left on purpose, and none is to follow. */
	uint32_t seccomp_filters;
};

static inline bool directory_agent_lives(const struct directory_agent *agent)
{
	uint32_t life = atomic_load(&agent->life);

	return life && !(life & FUTEX_OWNER_DIED);
}

/* How far the connection manager has come with a process. */
struct directory_cm {
	_Atomic uint64_t last_command; /* The serial of the last that it has carried out. */
	uint64_t last_key;
};

struct directory {
	struct directory_agent agent;
	struct directory_host hosts[MAX_HOSTS];
	_Atomic bool
		ports_are_short; /* Some host has once been near the end of its rdma_cm ports. */
	_Atomic uint32_t processes[MAX_PROCESSES]; /* The id in each slot, or 0. */
	/* How many notices each slot has had. Unlike the flag in its doorbell, no peer can wipe it.
	 */
	_Atomic uint32_t notice_counts[MAX_PROCESSES];
	_Atomic uint32_t pending_rings[MAX_PROCESSES]; /* How many pairs each has yet to map. */
	struct directory_cm cm[MAX_PROCESSES];
	_Atomic struct block_owner blocks[FABRIC_BLOCKS];
	/* For each multicast LID, a bit for each slot whose process has a QP attached. */
	_Atomic uint64_t groups[MULTICAST_LIDS][MAX_PROCESSES / 64];
	_Atomic uint8_t path_breaks[OUTSIDE_FABRIC + 1][OUTSIDE_FABRIC + 1]; /* From, to. */
	struct qp_orders orders[MAX_PROCESSES];
	_Atomic uint32_t lost_power[MAX_PROCESSES]; /* The last id in each slot that has. */
};

static inline struct block_owner directory_owner(const struct directory *directory, uint32_t number)
{
	/* Pairs with the release in process_take_block(), which follows the host's entry. */
	return atomic_load_explicit(&directory->blocks[number / BLOCK_NUMBERS % FABRIC_BLOCKS],
				    memory_order_acquire);
}

/* Where @number stands among its owner's numbers. */
static inline uint32_t number_index(struct block_owner owner, uint32_t number)
{
	return (uint32_t)owner.ordinal * BLOCK_NUMBERS + number % BLOCK_NUMBERS;
}

/* The entry of a port of the host whose first is @host. Takes any @rail. */
static inline uint16_t directory_rail(const struct directory *directory, uint16_t host,
				      uint32_t rail)
{
	const struct directory_host *first = &directory->hosts[host];

	return rail && rails_have(first->rail_set, rail) ? first->rails[rail] : host;
}

/* The index of @gid with that RoCE version in an Ethernet port's table, or -ENOENT. */
static inline int directory_find_gid(const struct directory_host *port, const void *gid, bool is_v1)
{
	for (int index = 0; index < MAX_GIDS; index++) {
		const struct port_gid *entry = &port->gids[index];

		if (entry->is_v1 == is_v1 && !memcmp(&entry->gid, gid, sizeof(entry->gid)) &&
		    !IN6_IS_ADDR_UNSPECIFIED(&entry->gid))
			return index;
	}
	return -ENOENT;
}

/* The same for RoCE v2, or else for v1, as rdma_cm chooses. */
static inline int directory_find_address(const struct directory_host *port, const void *gid)
{
	int index = directory_find_gid(port, gid, false);

	return index < 0 ? directory_find_gid(port, gid, true) : index;
}

static inline uint16_t directory_lid(const struct directory *directory, uint16_t host)
{
	return atomic_load_explicit(&directory->hosts[host].lid, memory_order_relaxed);
}

static inline uint8_t directory_lmc(const struct directory *directory, uint16_t host)
{
	return atomic_load_explicit(&directory->hosts[host].lmc, memory_order_relaxed);
}

static inline bool directory_has_lid(const struct directory *directory, uint16_t host, uint16_t lid)
{
	return lid_belongs_to(lid, directory_lid(directory, host), directory_lmc(directory, host));
}

/* The LID that the port sends from when it is given @path_bits. */
static inline uint16_t directory_source_lid(const struct directory *directory, uint16_t host,
					    uint8_t path_bits)
{
	return directory_lid(directory, host) |
	       lid_path_bits(path_bits, directory_lmc(directory, host));
}

/* Returns a bit for each enum path_break, and so 0 if the way is free. */
static inline unsigned int directory_path_breaks(const struct directory *directory, uint32_t from,
						 uint32_t to)
{
	return atomic_load_explicit(&directory->path_breaks[from][to], memory_order_relaxed);
}

static inline bool directory_has_process(const struct directory *directory, uint32_t id)
{
	return atomic_load_explicit(&directory->processes[process_slot(id)],
				    memory_order_acquire) == id;
}

enum sleeper {
	SLEEPER_THREAD, /* The library's background thread. */
	SLEEPER_CALLER, /* A thread of the program that runs the engine while it awaits an event. */
	SLEEPER_COUNT,
};

/* Anyone may write here, so nothing here can do more than cause a needless look. */
struct doorbell {
	_Alignas(CACHE_LINE) _Atomic uint32_t rings[SLEEPER_COUNT]; /* Futexes. */
	_Atomic uint32_t has_notice; /* There are new rings or events, or a peer has gone. */
};

struct doorbells {
	struct doorbell slots[MAX_PROCESSES];
	_Atomic uint32_t bad_pkeys[MAX_HOSTS]; /* Only a count, of the packets that each dropped. */
	struct race_streams race_streams;
};

/* The counter of a port, which has 16 bits and does not wrap. */
static inline uint16_t doorbells_bad_pkeys(const struct doorbells *doorbells, uint32_t host)
{
	return (uint16_t)min_u32(doorbells->bad_pkeys[host], UINT16_MAX);
}

/* Far from all that zeros or small numbers can become by being rung. */
#define DOORBELL_ARMED 0x9e3779b9U

/*
 * A sleeper calls this, looks for work once more, and then waits while the futex holds the result.
 * It must not just read the futex: a wild write could restore that value after a ring, and the ring
 * would be lost.
 */
static inline uint32_t doorbell_arm(struct doorbell *doorbell, enum sleeper sleeper)
{
	/* Pairs with the addition in doorbell_ring(). */
	if (atomic_load(&doorbell->rings[sleeper]) != DOORBELL_ARMED)
		atomic_exchange(&doorbell->rings[sleeper], DOORBELL_ARMED);
	return DOORBELL_ARMED;
}

static inline void doorbell_ring(struct doorbell *doorbell, enum sleeper sleeper)
{
	atomic_fetch_add(&doorbell->rings[sleeper], 1);
	futex_wake(&doorbell->rings[sleeper], 1);
}

static inline void doorbell_give_notice(struct doorbell *doorbell)
{
	atomic_store(&doorbell->has_notice, 1);
	doorbell_ring(doorbell, SLEEPER_THREAD);
}
