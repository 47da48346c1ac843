/*
 * libibat: translates IP addresses to InfiniBand routes and paths. The names and the layouts are
 * those of OpenIB's library, so that programs written for it build and run.
 *
 * Addresses are IPv4, in network order. A lookup returns the number of records if it is done at
 * once, 0 if a callback will follow, or a negative errno, which is also in errno.
 *
 * What a host of the fabric has is found at once. For anything else, a call with a completion gets
 * a callback with 0 records, and one without fails with -EWOULDBLOCK.
 */
#ifndef INFINIBAND_AT_H
#define INFINIBAND_AT_H

#include <infiniband/sa.h>
#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The structure's name at the time. */
#define ib_sa_path_rec ibv_sa_path_rec

/* There is one path between two hosts, so these all give the same. */
enum ib_at_multipathing_type {
	IB_AT_PATH_SAME_PORT,
	IB_AT_PATH_SAME_HCA,
	IB_AT_PATH_SAME_SYSTEM,
	IB_AT_PATH_INDEPENDENT_HCA,
	IB_AT_PATH_SRC_ROUTE
};

enum ib_at_route_flags {
	IB_AT_ROUTE_USE_DEFAULTS = 0,
	IB_AT_ROUTE_FORCE_ATS = 1,
	IB_AT_ROUTE_FORCE_ARP = 2,
	IB_AT_ROUTE_FORCE_RESOLVE = 4 /* With a completion, the answer always comes by callback. */
};

enum ib_at_op_status {
	IB_AT_STATUS_INVALID,
	IB_AT_STATUS_PENDING,
	IB_AT_STATUS_COMPLETED,
	IB_AT_STATUS_ERROR,
	IB_AT_STATUS_CANCELED
};

struct ib_at_path_attr {
	uint16_t qos_tag;
	uint16_t pkey;
	uint8_t multi_path_type;
};

struct ib_at_ib_route {
	union ibv_gid sgid;
	union ibv_gid dgid;
	struct ibv_device *out_dev;
	int out_port;
	struct ib_at_path_attr attr;
};

struct ib_at_completion {
	/* Runs inside ib_at_callback_get(). rec_num is -EINTR for a cancelled request. */
	void (*fn)(uint64_t req_id, void *context, int rec_num);
	void *context;
	uint64_t req_id; /* Set by the call: 0 if no callback will follow. */
};

/* src_ip may be 0. In each lookup, async_comp and req_id may be NULL. */
int ib_at_route_by_ip(uint32_t dst_ip, uint32_t src_ip, int tos, uint16_t flags,
		      struct ib_at_ib_route *ib_route, struct ib_at_completion *async_comp,
		      uint64_t *req_id);
int ib_at_paths_by_route(struct ib_at_ib_route *ib_route, uint32_t mpath_type,
			 struct ibv_sa_path_rec *path_arr, int npath,
			 struct ib_at_completion *async_comp, uint64_t *req_id);
int ib_at_ips_by_gid(union ibv_gid *gid, uint32_t *dst_ips, int nips,
		     struct ib_at_completion *async_comp);

/* Counts this host's addresses in a subnet. A network or a mask of 0 or ~0 means any. */
int ib_at_ips_by_subnet(uint32_t network, uint32_t netmask, uint32_t *dst_ips, int nips);

/* Returns how many cached paths it dropped: 0, since every lookup asks the fabric. */
int ib_at_invalidate_paths(struct ib_at_ib_route *ib_route);

/* These two know a request until its callback runs. They return -1 and -EINVAL for any other. */
int ib_at_cancel(uint64_t req_id);
int ib_at_status(uint64_t req_id);

/* Runs one callback. Waits for one, unless the descriptor has O_NONBLOCK. Returns 0 or -1. */
int ib_at_callback_get(void);
/* Readable while a callback waits. Do not read it. */
int ib_at_get_fd(void);

#ifdef __cplusplus
}
#endif

#endif
