/*
 * Where the kernel has RDMA support, librdmacm and UCX would ask it about our device, and wait for
 * nodes that it names. Without this socket they read sysfs, as they do everywhere else.
 */
#include <errno.h>
#include <linux/netlink.h>

#include "preload/libc/libc.h"

HOOK int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return (int)libc_result(-EPROTONOSUPPORT);
	return real_libc()->socket(domain, type, protocol);
}
