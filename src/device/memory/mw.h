/* Memory windows of types 1 and 2B. They are reached by ring only, never by direct copy. */
#pragma once

#include "device/memory/mr.h"

struct mw {
	struct ibv_mw ibv;
	struct object object;
	struct memory_key key;
	struct mr *region; /* NULL while it is not bound. */
};

int mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct ibv_mw **mw);
int mw_destroy(struct ibv_mw *mw);

/*
 * Describes a bind for a send queue. It holds keys, not pointers, since its objects may go first.
 */
int mw_describe_binding(struct window_binding *binding, const struct ibv_mw *mw,
			enum ibv_mw_type type, uint32_t rkey, const struct ibv_mw_bind_info *info);

/* Two of struct transport_ops. */
enum ibv_wc_status mw_execute(struct transport *transport, const struct send_wqe *wqe);
bool mw_invalidate_remotely(struct transport *transport, uint32_t pd, uint32_t key);
