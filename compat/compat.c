#include "compat.h"

#include <string.h>

#include "base/log.h"

const struct cm_export *compat_manager(const char *library)
{
	const struct cm_export *manager = &CM_EXPORT;

	if (!manager) {
		log_error("this %s works only under `verbena run`, or after `verbena env`",
			  library);
		errno = ENODEV;
	}
	return manager;
}

struct path_record path_from_user(const struct ibv_sa_path_rec *path)
{
	struct path_record record = {
		.dlid = be16toh(path->dlid),
		.slid = be16toh(path->slid),
		.flow_label = be32toh(path->flow_label),
		.pkey = be16toh(path->pkey),
		.hop_limit = path->hop_limit,
		.traffic_class = path->traffic_class,
		.sl = path->sl,
		.mtu = path->mtu,
		.rate = path->rate,
		.packet_life = path->packet_life_time,
	};

	memcpy(&record.dgid, &path->dgid, sizeof(record.dgid));
	memcpy(&record.sgid, &path->sgid, sizeof(record.sgid));
	return record;
}

struct ibv_sa_path_rec path_to_user(const struct path_record *path)
{
	struct ibv_sa_path_rec record = {
		.dlid = htobe16(path->dlid),
		.slid = htobe16(path->slid),
		.flow_label = htobe32(path->flow_label),
		.hop_limit = path->hop_limit,
		.traffic_class = path->traffic_class,
		.reversible = path->reversible,
		.numb_path = path->path_count,
		.pkey = htobe16(path->pkey),
		.sl = path->sl,
		.mtu_selector = path->mtu_selector,
		.mtu = path->mtu,
		.rate_selector = path->rate_selector,
		.rate = path->rate,
		.packet_life_time_selector = path->packet_life_selector,
		.packet_life_time = path->packet_life,
	};

	memcpy(&record.dgid, &path->dgid, sizeof(record.dgid));
	memcpy(&record.sgid, &path->sgid, sizeof(record.sgid));
	return record;
}
