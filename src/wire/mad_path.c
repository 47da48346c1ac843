#include "wire/mad_path.h"

#include <string.h>

#define FIELD(member, byte, bit, width) MAD_FIELD(struct path_record, member, byte, bit, width)

static const struct mad_field path_fields[] = {
	FIELD(service_id, 0, 0, 64),
	FIELD(dgid, 8, 0, 128),
	FIELD(sgid, 24, 0, 128),
	FIELD(dlid, 40, 0, 16),
	FIELD(slid, 42, 0, 16),
	FIELD(raw_traffic, 44, 0, 1),
	FIELD(flow_label, 44, 4, 20),
	FIELD(hop_limit, 47, 0, 8),
	FIELD(traffic_class, 48, 0, 8),
	FIELD(reversible, 49, 0, 1),
	FIELD(path_count, 49, 1, 7),
	FIELD(pkey, 50, 0, 16),
	FIELD(qos_class, 52, 0, 12),
	FIELD(sl, 53, 4, 4),
	FIELD(mtu_selector, 54, 0, 2),
	FIELD(mtu, 54, 2, 6),
	FIELD(rate_selector, 55, 0, 2),
	FIELD(rate, 55, 2, 6),
	FIELD(packet_life_selector, 56, 0, 2),
	FIELD(packet_life, 56, 2, 6),
	FIELD(preference, 57, 0, 8),
	MAD_END,
};

void path_record_encode(const struct path_record *path, uint8_t wire[PATH_RECORD_SIZE])
{
	memset(wire, 0, PATH_RECORD_SIZE);
	mad_pack(path_fields, path, wire);
}

void path_record_decode(struct path_record *path, const uint8_t wire[PATH_RECORD_SIZE])
{
	*path = (struct path_record){ 0 };
	mad_unpack(path_fields, path, wire);
}

void path_record_make_exact(struct path_record *path)
{
	path->reversible = 1;
	path->path_count = 1;
	path->mtu_selector = PATH_SELECTOR_EXACTLY;
	path->rate_selector = PATH_SELECTOR_EXACTLY;
	path->packet_life_selector = PATH_SELECTOR_EXACTLY;
}
