/*
 * Each host's port, and which hosts can reach which. To read a port, look at host->port. Change it
 * only through these calls: when one returns, the directory and sysfs show the change, packets
 * obey it, and the host's processes have been sent their events.
 */
#pragma once

#include <infiniband/verbs.h>

#include "agent/base/state.h"
#include "wire/pkey.h"

/* An Ethernet port has no LIDs and one P_Key. */
struct port_attr {
	enum ibv_port_state state; /* It sends when ACTIVE, and receives when ARMED too. */
	enum physical_state physical_state;
	uint16_t lid;
	uint16_t sm_lid;
	uint8_t lmc;
	uint8_t sm_sl;
	uint8_t subnet_timeout;
	uint32_t capabilities;
	uint64_t subnet_prefix;
	uint16_t pkeys[MAX_PKEYS]; /* The table has host->spec.pkey_count. The rest read as 0. */
};

/* Gives a host, which is in agent->hosts, a new port, and brings up the link. */
void port_attach(struct agent *agent, struct host *host, uint16_t lid);

/*
 * For the next agent. The first attaches a port like the one in @entry, while agent->directory is
 * a private @rehearsal. The second then shows the processes what has come out differently.
 */
void port_restore(struct agent *agent, struct host *host, const struct directory_host *entry);
void port_publish_restored(struct agent *agent, struct host *host,
			   const struct directory *rehearsal);

/*
 * Takes a changed copy of host->port. The physical state is not the caller's to set, and the port
 * is DOWN exactly while its link is. Other transitions, and clashes of LIDs, are not checked.
 */
void port_change(struct agent *agent, struct host *host, const struct port_attr *attr);

/* Raises an event that no change of attributes stands behind. */
void port_announce(struct agent *agent, const struct host *host, enum port_event event);
/* Raises CLIENT_REREGISTER. */
void port_ask_reregistration(struct agent *agent, struct host *host);

void port_set_outage(struct agent *agent, struct host *host, enum outage outage, bool holds);

/*
 * Raises or lifts PATH_BREAK_PARTITION or PATH_BREAK_TOPOLOGY, in one direction. A new host starts
 * with no PATH_BREAK_TOPOLOGY. This costs one store, so it may be called for every pair.
 */
void port_set_path_break(struct agent *agent, const struct host *from, const struct host *to,
			 enum path_break path_break, bool stands);

/* Every enum path_break that stops packets from @from to @to. NULL is what lies outside the fabric.
 */
unsigned int port_path_breaks(const struct agent *agent, const struct host *from,
			      const struct host *to);
/* Whether there is none in either direction. */
bool port_converses(const struct agent *agent, const struct host *a, const struct host *b);

/* The index of the entry that @host sends with in the partition of @pkey, or -ENOENT. */
int port_find_pkey(const struct host *host, uint16_t pkey);
/* Whether QP 1 of @host takes a packet that carries @pkey. */
bool port_admits_pkey(const struct host *host, uint16_t pkey);
/* The first of the P_Keys of @from with which it can talk to @to, or 0. */
uint16_t port_shared_pkey(const struct host *from, const struct host *to);
