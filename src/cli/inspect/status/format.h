/* How `verbena status` and `verbena top` write values. All are safe in a terminal and in JSON. */
#pragma once

#include "control/protocol/protocol.h"

struct text {
	char bytes[PROFILE_TEXT_SIZE + sizeof(":255")];
};

struct text gid_text(const struct host_status *host);
/* As in "mlx5_0:1". */
struct text port_text(const struct host_status *port);
struct text command_text(const struct process_status *process);
struct address_text listener_address_text(const struct listener_status *listener);

/* These take any value. */
const char *port_space_name(const struct listener_status *listener);
const char *port_state_name(unsigned int state);
const char *physical_state_name(unsigned int state);
const char *qp_type_name(unsigned int type);
const char *wc_status_name(unsigned int status);

extern const char *const counter_names[NAMED_COUNTERS];

void sum_counters(const struct fabric_status *status, uint64_t totals[COUNTER_COUNT]);

/* How many of the entries are the first port of a host. */
uint32_t count_hosts(const struct fabric_status *status);

/* Of a column with the heading HOST. */
int host_name_width(const struct fabric_status *status);
