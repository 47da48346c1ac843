/* Memory regions. Registering checks the memory, and pin.h then keeps track of its pages. */
#pragma once

#include "device/objects/pd.h"

struct mr {
	struct ibv_mr ibv;
	struct object object;
	struct memory_key key;
	struct object *dm; /* The device memory that it covers, or NULL. */
	struct extent *extents; /* NULL if it pins no page. */
	size_t displaced_count; /* Of extents that are not in place, or are protected. */
	bool is_writable; /* Its pages were pinned for writing. */
};

static inline struct mr *to_mr(struct ibv_mr *ibv)
{
	return container_of(ibv, struct mr, ibv);
}

int mr_register(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned int access,
		struct ibv_mr **mr);
int mr_register_null(struct ibv_pd *pd, struct ibv_mr **mr);
/* For device memory: @memory is ours, and @dm cannot go while the region is there. */
int mr_register_within(struct ibv_pd *pd, struct object *dm, void *memory, size_t length,
		       unsigned int access, struct ibv_mr **mr);

/* On failure the region is as it was. */
int mr_change(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
	      unsigned int access);

/* When this returns, no peer touches the memory any more. */
int mr_deregister(struct ibv_mr *mr);

int mr_advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	      const struct ibv_sge *sges, uint32_t count);
