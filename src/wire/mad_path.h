/* The subnet administrator's PathRecord: how one port reaches another. */
#pragma once

#include <netinet/in.h>

#include "wire/mad.h"

#define PATH_RECORD_SIZE 64

/* How a query's MTU, rate or packet life is meant. */
enum {
	PATH_SELECTOR_GREATER,
	PATH_SELECTOR_LESS,
	PATH_SELECTOR_EXACTLY,
	PATH_SELECTOR_BEST,
};

/* The bits of a query's component mask. */
enum {
	PATH_HAS_SERVICE_ID = 3 << 0,
	PATH_HAS_DGID = 1 << 2,
	PATH_HAS_SGID = 1 << 3,
	PATH_HAS_DLID = 1 << 4,
	PATH_HAS_SLID = 1 << 5,
	PATH_HAS_FLOW_LABEL = 1 << 8,
	PATH_HAS_TRAFFIC_CLASS = 1 << 10,
	PATH_HAS_REVERSIBLE = 1 << 11,
	PATH_HAS_COUNT = 1 << 12,
	PATH_HAS_PKEY = 1 << 13,
	PATH_HAS_SL = 1 << 15,
	PATH_HAS_MTU_SELECTOR = 1 << 16,
	PATH_HAS_MTU = 1 << 17,
	PATH_HAS_RATE_SELECTOR = 1 << 18,
	PATH_HAS_RATE = 1 << 19,
	PATH_HAS_LIFE_SELECTOR = 1 << 20,
	PATH_HAS_LIFE = 1 << 21,
};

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
