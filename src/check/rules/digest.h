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

/* Returns NULL, or the first entry whose region is not there, or whose pages were given up. */
const struct ibv_sge *digest_list(const struct engine *engine, const struct ibv_sge *sges,
				  uint32_t count, uint64_t *digest);

/* The adapter's own writes change a buffer through no fault of the program's. */
void digest_note_write(uint64_t address, size_t length);
uint32_t digest_write_count(void);
/* Whether one may have touched the list since their count was @since. */
bool digest_adapter_wrote_to(const struct engine *engine, const struct ibv_sge *sges,
			     uint32_t count, uint32_t since);
