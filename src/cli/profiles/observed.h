/* Making a profile of what a real adapter says about itself, be it to ibv_devinfo or to us. */
#pragma once

#include <infiniband/verbs.h>

#include "cli/profiles/load.h"

static inline void port_give(struct loaded_port *port, enum profile_key_index key, uint64_t value)
{
	profile_set(&port->stated, &profile_keys[key], value);
	port->is_given[key] = true;
}

/* Notes what kind of GID the port has at @index, unless that is beyond those that can be in use. */
void observe_gid(struct loaded_port *port, uint64_t index, const struct in6_addr *gid, bool is_v1);

/* Takes device_cap_flags, after the limits. */
void observe_flags(struct loaded_profile *loaded, uint64_t flags);

/* Chooses the base, and fills in what drivers leave out. Prints why it fails. */
int observe_end(struct loaded_profile *loaded);

/* After the last device. Sees to it that rdma_cm has an address to use, if any port is up. */
void observe_node_end(struct loaded_node *node);
