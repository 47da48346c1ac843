/*
 * /dev/infiniband/rdma_cm without librdmacm: malformed commands, and those that the installed
 * library does not send, because it is too new or too old for them.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_user_cm.h>

#include "harness.h"

#define WRITE_EVENT 24
#define EVENT_ADDR_RESOLVED 0
#define EVENT_ROUTE_RESOLVED 2
#define EVENT_MULTICAST_JOIN 12
#define EVENT_USER 18

static int fd;

/* Returns 0 or the errno. */
static int execute(uint32_t code, const void *body, size_t size, size_t response_size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		char body[512];
	} command = { .header = { code, (uint16_t)size, (uint16_t)response_size } };

	memcpy(command.body, body, size);
	return write(fd, &command, sizeof(command.header) + size) < 0 ? errno : 0;
}

#define COMMAND(code, type, response_size, ...)                                              \
	execute(RDMA_USER_CM_CMD_##code, &(struct type){ __VA_ARGS__ }, sizeof(struct type), \
		response_size)

static uint32_t open_with_id(void)
{
	uint32_t id;

	fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
	assert_true(fd >= 0);
	assert_int_equal(COMMAND(CREATE_ID, rdma_ucm_create_id, sizeof(id), .uid = 5,
				 .response = (uintptr_t)&id, .ps = RDMA_PS_UDP),
			 0);
	return id;
}

static struct rdma_ucm_event_resp take_event(uint32_t type)
{
	struct rdma_ucm_event_resp event;

	assert_true(readable_within(fd, PATIENCE_MS));
	assert_int_equal(COMMAND(GET_EVENT, rdma_ucm_get_event, sizeof(event), (uintptr_t)&event),
			 0);
	assert_int_equal(event.event, type);
	return event;
}

static struct sockaddr_in6 ipv4(const char *text, uint16_t port)
{
	const struct sockaddr_in address = { AF_INET, htons(port), { inet_addr(text) }, { 0 } };
	struct sockaddr_in6 room = { 0 };

	memcpy(&room, &address, sizeof(address));
	return room;
}

static void the_commands_from_before_af_ib_work(void **state)
{
	const struct sockaddr_in6 own = ipv4("127.0.0.1", 7000);
	struct rdma_ucm_query_route_resp route;
	uint32_t id = open_with_id(), group;

	assert_int_equal(COMMAND(BIND_IP, rdma_ucm_bind_ip, 0, .addr = own, .id = id), 0);
	assert_int_equal(COMMAND(JOIN_IP_MCAST, rdma_ucm_join_ip_mcast, sizeof(group), .uid = 6,
				 .response = (uintptr_t)&group, .addr = ipv4("239.0.0.1", 0),
				 .id = id),
			 0);
	assert_true(readable_within(fd, PATIENCE_MS));
	assert_int_equal(take_event(EVENT_MULTICAST_JOIN).uid, 6);
	assert_int_equal(COMMAND(RESOLVE_IP, rdma_ucm_resolve_ip, 0, .dst_addr = own, .id = id), 0);
	assert_int_equal(take_event(EVENT_ADDR_RESOLVED).uid, 5);
	assert_int_equal(
		COMMAND(RESOLVE_ROUTE, rdma_ucm_resolve_route, 0, .id = id, .timeout_ms = 1), 0);
	take_event(EVENT_ROUTE_RESOLVED);
	assert_int_equal(
		COMMAND(QUERY_ROUTE, rdma_ucm_query, sizeof(route), (uintptr_t)&route, id, 0), 0);
	assert_int_equal(route.num_paths, 1);
	assert_memory_equal(&route.src_addr, &own, sizeof(own));
	assert_memory_equal(route.ib_route[0].dgid + 8, &route.node_guid, 8);
	assert_int_equal(route.ib_route[0].mtu, IBV_MTU_4096);
	close(fd);
}

static void a_program_can_post_an_event_to_itself(void **state)
{
	uint32_t body[] = { open_with_id(), 0, EVENT_USER, 7, 0x11, 0x22 };
	struct rdma_ucm_event_resp event;

	assert_int_equal(execute(WRITE_EVENT, body, sizeof(body), 0), 0);
	event = take_event(EVENT_USER);
	assert_int_equal(event.status, 7);
	assert_memory_equal(&event.param, &body[4], 8);
	body[2] = EVENT_ADDR_RESOLVED;
	assert_int_equal(execute(WRITE_EVENT, body, sizeof(body), 0), EINVAL);
	close(fd);
}

static void malformed_commands_get_the_errors_of_linux(void **state)
{
	uint32_t id = open_with_id(), out;
	int first = fd;

	assert_int_equal(write(fd, "abc", 3), -1);
	assert_int_equal(execute(99, &id, sizeof(id), 0), EINVAL);
	assert_int_equal(execute(RDMA_USER_CM_CMD_GET_OPTION, &id, sizeof(id), 0), ENOSYS);
	assert_int_equal(execute(RDMA_USER_CM_CMD_CONNECT, &id, sizeof(id), 0), EINVAL);
	assert_int_equal(COMMAND(CREATE_ID, rdma_ucm_create_id, 4, .response = (uintptr_t)&out),
			 EINVAL);
	assert_int_equal(COMMAND(DESTROY_ID, rdma_ucm_destroy_id, 3, (uintptr_t)&out, id, 0),
			 ENOSPC);
	assert_int_equal(COMMAND(DESTROY_ID, rdma_ucm_destroy_id, 4, 0, id, 0), EFAULT);
	assert_int_equal(COMMAND(LEAVE_MCAST, rdma_ucm_destroy_id, 4, (uintptr_t)&out, id, 0),
			 ENOENT);
	assert_int_equal(COMMAND(LISTEN, rdma_ucm_listen, 0, .id = ~id), ENOENT);
	assert_int_equal(COMMAND(REJECT, rdma_ucm_reject, 0, .id = id), EINVAL);
	assert_int_equal(COMMAND(ACCEPT, rdma_ucm_accept, 0, .id = id), EINVAL);
	open_with_id();
	assert_int_equal(COMMAND(LISTEN, rdma_ucm_listen, 0, .id = id), ENOENT);
	close(first);
	close(fd);
}

static const struct CMUnitTest cases[] = {
	CASE(the_commands_from_before_af_ib_work),
	CASE(a_program_can_post_an_event_to_itself),
	CASE(malformed_commands_get_the_errors_of_linux),
};

int main(int argc, char **argv)
{
	return RUN_CASES(cases, argc, argv);
}
