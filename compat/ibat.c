#include <infiniband/at.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "compat.h"
#include "wire/cm_ip.h"

struct request {
	struct list node;
	struct ib_at_completion completion;
	int records;
};

/* The requests whose callbacks have yet to run, and a semaphore that counts them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list requests = { &requests, &requests };
static uint64_t last_request_id;
static int semaphore = -1;

static int result(int value)
{
	if (value < 0)
		errno = -value;
	return value;
}

EXPORT int ib_at_get_fd(void)
{
	int fd;

	pthread_mutex_lock(&lock);
	if (semaphore < 0)
		semaphore = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	fd = semaphore;
	pthread_mutex_unlock(&lock);
	return fd;
}

static int promise_callback(struct ib_at_completion *completion, int records)
{
	int fd = ib_at_get_fd();
	struct request *request = fd < 0 ? NULL : malloc(sizeof(*request));

	if (!request)
		return -errno;
	pthread_mutex_lock(&lock);
	completion->req_id = ++last_request_id;
	*request = (struct request){ .completion = *completion, .records = records };
	list_append(&requests, &request->node);
	pthread_mutex_unlock(&lock);
	eventfd_write(fd, 1);
	return 0;
}

/* Gives the caller the outcome of a lookup: a count of @records, or an errno. */
static int conclude(int records, bool prefers_callback, struct ib_at_completion *completion,
		    uint64_t *request_id)
{
	bool can_call = completion && completion->fn;

	if (completion)
		completion->req_id = 0;
	if (can_call && (!records || (records > 0 && prefers_callback)))
		records = promise_callback(completion, records);
	else if (!records)
		records = -EWOULDBLOCK;
	if (request_id)
		*request_id = completion ? completion->req_id : 0;
	return result(records);
}

/* Returns how many hosts match: 1 or 0. */
static int look_up(const struct in6_addr *target, bool is_gid, struct cm_reply *reply)
{
	const struct cm_export *manager = compat_manager("libibat");
	int error = manager ? manager->resolve(target, is_gid, reply) : -ENODEV;

	if (error == -EHOSTUNREACH)
		return log_fail(0, "libibat: no host has that %s; see `verbena status`",
				is_gid ? "GID" : "address");
	if (error == -ENETUNREACH || error == -ENETDOWN)
		return log_fail(0, "libibat: the way to that host is down");
	return error ? error : 1;
}

static int look_up_ip(uint32_t ip, struct cm_reply *reply)
{
	const struct in6_addr target = ip ? ipv4_mapped(ip) : in6addr_any;

	return look_up(&target, false, reply);
}

static int look_up_gid(const union ibv_gid *gid, struct cm_reply *reply)
{
	struct in6_addr target;

	memcpy(&target, gid, sizeof(target));
	return IN6_IS_ADDR_UNSPECIFIED(&target) ? 0 : look_up(&target, true, reply);
}

static int check_source(uint32_t ip)
{
	struct cm_reply reply;
	int found;

	if (!ip || ip == htonl(INADDR_LOOPBACK))
		return 0;
	found = look_up_ip(ip, &reply);
	if (found < 0)
		return found;
	if (!found || reply.path.dlid != reply.path.slid)
		return log_fail(-EADDRNOTAVAIL, "ib_at_route_by_ip: src_ip is not this host's");
	return 0;
}

static int find_route(uint32_t dst_ip, uint32_t src_ip, struct ib_at_ib_route *route)
{
	struct ibv_device **devices;
	struct cm_reply reply;
	int found = route ? check_source(src_ip) : -EINVAL;

	if (!found)
		found = look_up_ip(dst_ip, &reply);
	if (found <= 0)
		return found;
	devices = ibv_get_device_list(NULL);
	if (!devices)
		return -errno;
	*route = (struct ib_at_ib_route){
		.out_dev = devices[0],
		.out_port = 1,
		.attr.pkey = reply.path.pkey,
	};
	memcpy(&route->sgid, &reply.path.sgid, sizeof(route->sgid));
	memcpy(&route->dgid, &reply.path.dgid, sizeof(route->dgid));
	ibv_free_device_list(devices);
	return 1;
}

EXPORT int ib_at_route_by_ip(uint32_t dst_ip, uint32_t src_ip, int tos, uint16_t flags,
			     struct ib_at_ib_route *ib_route, struct ib_at_completion *async_comp,
			     uint64_t *req_id)
{
	return conclude(find_route(dst_ip, src_ip, ib_route), flags & IB_AT_ROUTE_FORCE_RESOLVE,
			async_comp, req_id);
}

EXPORT int ib_at_paths_by_route(struct ib_at_ib_route *ib_route, uint32_t mpath_type,
				struct ibv_sa_path_rec *path_arr, int npath,
				struct ib_at_completion *async_comp, uint64_t *req_id)
{
	bool is_valid = ib_route && path_arr && npath > 0 && mpath_type <= IB_AT_PATH_SRC_ROUTE;
	struct cm_reply reply;
	int found = is_valid ? look_up_gid(&ib_route->dgid, &reply) : -EINVAL;

	if (found > 0)
		*path_arr = path_to_user(&reply.path);
	return conclude(found, false, async_comp, req_id);
}

EXPORT int ib_at_ips_by_gid(union ibv_gid *gid, uint32_t *dst_ips, int nips,
			    struct ib_at_completion *async_comp)
{
	struct cm_reply reply;
	int found = gid && dst_ips && nips > 0 ? look_up_gid(gid, &reply) : -EINVAL;

	if (found > 0) {
		found = 0;
		if (IN6_IS_ADDR_V4MAPPED(&reply.ipoib_address))
			dst_ips[found++] = reply.ipoib_address.s6_addr32[3];
		if (IN6_IS_ADDR_V4MAPPED(&reply.address) && found < nips)
			dst_ips[found++] = reply.address.s6_addr32[3];
	}
	return conclude(found, false, async_comp, NULL);
}

EXPORT int ib_at_ips_by_subnet(uint32_t network, uint32_t netmask, uint32_t *dst_ips, int nips)
{
	bool takes_any = !network || network == UINT32_MAX || netmask == UINT32_MAX;
	struct cm_reply reply;
	int found = dst_ips && nips > 0 ? look_up_ip(0, &reply) : -EINVAL;

	if (found <= 0)
		return result(found);
	if (!IN6_IS_ADDR_V4MAPPED(&reply.address) ||
	    (!takes_any && (reply.address.s6_addr32[3] ^ network) & netmask))
		return 0;
	*dst_ips = reply.address.s6_addr32[3];
	return 1;
}

EXPORT int ib_at_invalidate_paths(struct ib_at_ib_route *ib_route)
{
	return 0;
}

/* Returns the status that the request had, or -EINVAL. */
static int visit(uint64_t request_id, bool cancels)
{
	int status = -EINVAL;

	pthread_mutex_lock(&lock);
	list_for_each(request, &requests, struct request, node) {
		if (request->completion.req_id != request_id)
			continue;
		status =
			request->records == -EINTR ? IB_AT_STATUS_CANCELED : IB_AT_STATUS_COMPLETED;
		if (cancels)
			request->records = -EINTR;
		break;
	}
	pthread_mutex_unlock(&lock);
	return result(status);
}

EXPORT int ib_at_cancel(uint64_t req_id)
{
	return visit(req_id, true) < 0 ? -1 : 0;
}

EXPORT int ib_at_status(uint64_t req_id)
{
	return visit(req_id, false);
}

EXPORT int ib_at_callback_get(void)
{
	struct request *first;
	struct request request;
	eventfd_t token;

	if (eventfd_read(ib_at_get_fd(), &token))
		return -1;
	pthread_mutex_lock(&lock);
	first = list_first(&requests, struct request, node);
	if (first)
		list_remove(&first->node);
	pthread_mutex_unlock(&lock);
	/* Only a forked child, which shares the semaphore, can find nothing. */
	if (!first) {
		errno = EAGAIN;
		return -1;
	}
	request = *first;
	free(first);
	request.completion.fn(request.completion.req_id, request.completion.context,
			      request.records);
	return 0;
}
