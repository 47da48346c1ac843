/* The agents for subnet management and for performance that each node has. */
#pragma once

#include "mgmt/topology/topology.h"

/* sma.c and pma.c. Each answers a request that has come in at @port, or returns false. */

bool sma_receive(struct subnet_port *port, const struct mad_header *header,
		 struct mad_packet *packet);
bool pma_receive(struct subnet_port *port, const struct mad_header *header,
		 struct mad_packet *packet);

/* Encodes an attribute as a SubnGet that came in at @entry would get it, and returns the status. */
uint16_t sma_read(struct subnet_port *entry, uint16_t attribute, uint32_t modifier,
		  uint8_t data[SMP_DATA_SIZE]);
/* The SMInfo of the built-in manager. */
struct sm_info manager_info(const struct subnet *subnet);
/* Since it was made, whatever has been cleared. */
struct link_counters port_totals(const struct subnet_port *port);

/* sma_port.c */

struct port_info port_info_get(const struct subnet_port *port);
uint16_t port_info_set(struct subnet_port *port, const struct port_info *wanted);
