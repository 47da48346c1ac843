/* Checksums of registered memory, which tell later whether it has changed. */
#pragma once

#include "device/inspect/inspect.h"

/* The valid region that @sge lies in. Its `region` is NULL if there is none. */
struct key_info digest_region_of(const struct engine *engine, const struct ibv_sge *sge);

/* Where @sge is in this process, given its region. */
static inline uint64_t digest_address_of(const struct key_info *key, const struct ibv_sge *sge)
{
	return key->address + (sge->addr - key->iova);
}

/* Adds the bytes to *@digest. Returns false if they have no region, or were given up. */
bool digest_add(const struct engine *engine, const struct ibv_sge *sge, uint64_t *digest);
