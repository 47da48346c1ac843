/* The subnet administrator's PathRecord: how one port reaches another. */
#pragma once

#include <netinet/in.h>

#include "wire/mad.h"

#define PATH_RECORD_SIZE 64
#define PATH_SELECTOR_EXACTLY 2

struct path_record {
	uint64_t service_id;
	struct in6_addr dgid;
	struct in6_addr sgid;
	uint16_t dlid;
	uint16_t slid;
	uint32_t flow_label;
	uint16_t pkey;
	uint16_t qos_class;
	uint8_t raw_traffic;
	uint8_t hop_limit;
	uint8_t traffic_class;
	uint8_t reversible;
	uint8_t path_count;
	uint8_t sl;
	uint8_t mtu_selector;
	uint8_t mtu;
	uint8_t rate_selector;
	uint8_t rate;
	uint8_t packet_life_selector;
	uint8_t packet_life;
	uint8_t preference;
};

void path_record_encode(const struct path_record *path, uint8_t wire[PATH_RECORD_SIZE]);
void path_record_decode(struct path_record *path, const uint8_t wire[PATH_RECORD_SIZE]);

/* Marks @path as an answer: reversible, and with exactly its MTU, rate and packet life. */
void path_record_make_exact(struct path_record *path);
