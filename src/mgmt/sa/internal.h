/* What the files of the built-in subnet administrator share (IBA chapter 15). */
#pragma once

#include "mgmt/mad/client.h"
#include "mgmt/sa/sa.h"
#include "mgmt/topology/topology.h"
#include "wire/mad_path.h"

#define RECORD_PARTS 3
#define MAX_RECORD_SIZE (MAD_SIZE - SA_DATA_OFFSET)

struct sa {
	struct mad_client client;
	struct list groups;
	struct hashmap groups_by_mgid;
	struct sa_group *groups_by_mlid[MULTICAST_LIDS];
	uint32_t last_mlid;
	struct list services;
	uint32_t service_count;
};

/* A request, and the response as it grows. */
struct sa_call {
	struct subnet *subnet;
	struct sa *sa;
	struct mad_header header;
	uint64_t sm_key;
	uint64_t components;
	uint8_t query[MAX_RECORD_SIZE];

	const struct mad_layout *parts[RECORD_PARTS];
	size_t record_size; /* With its padding. */
	uint16_t status; /* Once it is set, records are no longer added. */
	uint8_t *response;
	size_t size;
	size_t capacity;
};

/* response.c */

void sa_add(struct sa_call *call, const uint8_t record[MAX_RECORD_SIZE]);
/* Whether the record has all that the query's components ask for. */
bool sa_matches(const struct sa_call *call, const uint8_t record[MAX_RECORD_SIZE]);
/* Adds the record if it matches. */
void sa_add_if_matching(struct sa_call *call, const uint8_t record[MAX_RECORD_SIZE]);

/* records.c: the subnet as its agents describe it. */

void sa_find_nodes(struct sa_call *call);
void sa_find_ports(struct sa_call *call);
void sa_find_switches(struct sa_call *call);
void sa_find_links(struct sa_call *call);
void sa_find_guids(struct sa_call *call);
void sa_find_pkeys(struct sa_call *call);
void sa_find_linear_tables(struct sa_call *call);
void sa_find_multicast_tables(struct sa_call *call);
void sa_find_managers(struct sa_call *call);

/* path.c */

void sa_find_paths(struct sa_call *call);

/* selector.c */

/* What a query asks of an MTU or a rate. Without its selector, it is for exactly that. */
struct sa_selection {
	bool has_value;
	bool has_selector;
	uint8_t selector;
	uint8_t value;
};

/* Each returns the most that suits @wanted and is no more than @limit, or 0. */
uint8_t sa_choose_mtu(struct sa_selection wanted, uint8_t limit);
uint8_t sa_choose_rate(struct sa_selection wanted, uint8_t limit);
/* The enum ibv_rate for so many 100 Mbit/s. */
uint8_t sa_rate_code(uint32_t rate);

/* group.c */

int sa_groups_init(struct subnet *subnet);
/* Leaves only the broadcast group, if @keeps_broadcast, and that empty. */
void sa_groups_clear(struct subnet *subnet, bool keeps_broadcast);
/* By its MGID, or else by its MLID. NULL if there is none. */
const struct member_record *sa_group_record(struct sa *sa, const struct in6_addr *mgid,
					    uint16_t mlid);
void sa_find_members(struct sa_call *call);
void sa_join(struct sa_call *call);
void sa_leave(struct sa_call *call);

/* service.c */

void sa_services_clear(struct subnet *subnet);
void sa_find_services(struct sa_call *call);
void sa_register_service(struct sa_call *call);
void sa_delete_service(struct sa_call *call);
