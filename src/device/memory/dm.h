/* Device memory: buffers that the program reaches only by copying, or through a region. */
#pragma once

#include "device/memory/mr.h"

struct dm {
	struct ibv_dm ibv;
	struct object object;
	uint8_t *memory;
	size_t length;
	bool is_listed; /* Its context knows it. */
};

int dm_create(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr,
	      struct ibv_dm **dm);
int dm_destroy(struct ibv_dm *dm);
int dm_register(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
		unsigned int access, struct ibv_mr **mr);
