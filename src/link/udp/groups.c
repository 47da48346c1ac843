#include "link/udp/groups.h"

#include <string.h>
#include <sys/epoll.h>

#include "base/log.h"
#include "base/shm.h"

#define BATCH_GROUPS 8

struct udp_group {
	struct list node;
	struct in6_addr address;
	struct guarded_fd guard;
	struct udp_socket socket;
};

void udp_groups_init(struct udp_groups *groups)
{
	list_init(&groups->all);
	groups->epoll.fd = -1;
}

static int set_option(int fd, int level, int name, int value)
{
	return (int)sys_call(setsockopt, fd, level, name, &value, sizeof(value));
}

static int subscribe(int fd, const struct in6_addr *address, uint32_t netdev_index)
{
	bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(address);
	struct group_req request = { .gr_interface = netdev_index };
	int level = is_ipv4 ? SOL_IP : SOL_IPV6;
	int error = set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	union socket_address group;

	/* Otherwise it would get the group from every interface on which anyone has joined it. */
	set_option(fd, level, is_ipv4 ? IP_MULTICAST_ALL : IPV6_MULTICAST_ALL, 0);
	set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)netdev_index);
	if (!error)
		error = udp_bind(fd, address, netdev_index);
	if (error)
		return error;
	memcpy(&request.gr_group, &group, socket_address_make(&group, address, 0, 0));
	return (int)sys_call(setsockopt, fd, level, MCAST_JOIN_GROUP, &request, sizeof(request));
}

static int watch(struct udp_groups *groups, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };
	int epoll = guarded_fd_get(&groups->epoll);

	if (epoll < 0) {
		epoll = sys_above_stdio((int)sys_call(epoll_create1, EPOLL_CLOEXEC));
		if (epoll < 0)
			return epoll;
		guarded_fd_adopt(&groups->epoll, epoll);
	}
	return (int)sys_call(epoll_ctl, epoll, EPOLL_CTL_ADD, fd, &event);
}

static int open_group(struct udp_groups *groups, const struct udp *udp, struct udp_group *group)
{
	int fd = netdev_socket(&group->address);
	int error = fd < 0 ? fd : subscribe(fd, &group->address, udp->netdev_index);

	if (!error)
		error = watch(groups, fd);
	if (error) {
		sys_close(fd);
		return log_fail(error == -EMFILE || error == -ENOBUFS ? -ENOMEM : error,
				"cannot receive the multicast group %s: %s",
				address_text(&group->address).bytes, strerror(-error));
	}
	guarded_fd_adopt(&group->guard, fd);
	udp_socket_adopt(&group->socket, fd);
	group->socket.group = &group->address;
	return 0;
}

int udp_groups_join(struct udp_groups *groups, const struct udp *udp,
		    const struct in6_addr *address)
{
	struct udp_group *group = pages_alloc(sizeof(*group));
	int error;

	if (!group)
		return log_fail(-ENOMEM, "no memory for another multicast group");
	group->address = *address;
	error = open_group(groups, udp, group);
	if (error)
		pages_free(group, sizeof(*group));
	else
		list_append(&groups->all, &group->node);
	return error;
}

void udp_groups_leave(struct udp_groups *groups, const struct in6_addr *address)
{
	list_for_each_safe(group, &groups->all, struct udp_group, node) {
		if (!IN6_ARE_ADDR_EQUAL(&group->address, address))
			continue;
		sys_call(epoll_ctl, guarded_fd_get(&groups->epoll), EPOLL_CTL_DEL,
			 guarded_fd_get(&group->guard), NULL);
		guarded_fd_close(&group->guard);
		list_remove(&group->node);
		pages_free(group, sizeof(*group));
	}
}

void udp_groups_close(struct udp_groups *groups)
{
	list_for_each(group, &groups->all, struct udp_group, node)
		guarded_fd_close(&group->guard);
	guarded_fd_close(&groups->epoll);
}

void udp_groups_reopen(struct udp_groups *groups, const struct udp *udp)
{
	udp_groups_close(groups);
	list_for_each(group, &groups->all, struct udp_group, node)
		open_group(groups, udp, group);
}

static bool receive_from(struct udp_groups *groups, struct udp *udp, int fd)
{
	list_for_each(group, &groups->all, struct udp_group, node) {
		if (group->guard.fd == fd && guarded_fd_get(&group->guard) >= 0)
			return udp_receive(udp, &group->socket) > 0;
	}
	return false;
}

bool udp_groups_receive(struct udp_groups *groups, struct udp *udp)
{
	struct epoll_event events[BATCH_GROUPS];
	bool has_moved = false;
	long count;

	if (likely(list_empty(&groups->all)))
		return false;
	count = sys_call(epoll_pwait, guarded_fd_get(&groups->epoll), events, BATCH_GROUPS, 0, NULL,
			 0L);
	for (long i = 0; i < count; i++)
		has_moved |= receive_from(groups, udp, events[i].data.fd);
	return has_moved;
}
