#include "rdma.h"

#include <arpa/inet.h>

#define RESOLVE_MS 2000

struct sockaddr *ip(const char *text, uint16_t port)
{
	static struct sockaddr_in6 ring[8];
	static unsigned int next;
	struct sockaddr_in6 *ipv6 = &ring[next++ % ARRAY_SIZE(ring)];
	struct sockaddr_in *ipv4 = (struct sockaddr_in *)ipv6;

	*ipv6 = (struct sockaddr_in6){ .sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET,
				       .sin6_port = htons(port) };
	assert_int_equal(inet_pton(ipv6->sin6_family, text,
				   strchr(text, ':') ? (void *)&ipv6->sin6_addr : &ipv4->sin_addr),
			 1);
	return (struct sockaddr *)ipv6;
}

uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

void assert_address(const struct sockaddr *address, const char *text, uint16_t port)
{
	assert_memory_equal(address, ip(text, port),
			    strchr(text, ':') ? sizeof(struct sockaddr_in6) :
						sizeof(struct sockaddr_in));
}

struct rdma_cm_id *new_id_on(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_non_null(channel);
	assert_int_equal(rdma_create_id(channel, &id, NULL, space), 0);
	return id;
}

struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	return new_id_on(rdma_create_event_channel(), space);
}

void end_id(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	assert_int_equal(rdma_destroy_id(id), 0);
	rdma_destroy_event_channel(channel);
}

struct seen expect_cm_at(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
			 const char *file, int line)
{
	struct rdma_cm_event *event;
	struct seen seen = { 0 };

	_assert_true(readable_within(channel->fd, PATIENCE_MS), "an event", file, line);
	assert_int_equal(rdma_get_cm_event(channel, &event), 0);
	_assert_string_equal(rdma_event_str(event->event), rdma_event_str(type), file, line);
	seen.event = *event;
	if (event->param.conn.private_data_len)
		memcpy(seen.data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	assert_int_equal(rdma_ack_cm_event(event), 0);
	return seen;
}

struct rdma_cm_id *listen_at(enum rdma_port_space space, struct sockaddr *address, int backlog)
{
	struct rdma_cm_id *id = new_id(space);

	assert_int_equal(rdma_bind_addr(id, address), 0);
	assert_int_equal(rdma_listen(id, backlog), 0);
	return id;
}

struct rdma_cm_id *route_to(struct rdma_cm_id *id, struct sockaddr *address)
{
	assert_int_equal(rdma_resolve_addr(id, NULL, address, RESOLVE_MS), 0);
	expect_cm(id, ADDR_RESOLVED);
	assert_int_equal(rdma_resolve_route(id, RESOLVE_MS), 0);
	expect_cm(id, ROUTE_RESOLVED);
	return id;
}

struct rdma_conn_param *fresh_param(void)
{
	static struct rdma_conn_param param;
	static uint32_t count;

	param = (struct rdma_conn_param){ .qp_num =
						  ((uint32_t)getpid() * 4099 + ++count) & 0xffffff,
					  .retry_count = 7,
					  .rnr_retry_count = 7 };
	return &param;
}

struct rdma_cm_id *dial(struct sockaddr *address)
{
	struct rdma_cm_id *id = route_to(new_id(RDMA_PS_TCP), address);

	assert_int_equal(rdma_connect(id, fresh_param()), 0);
	return id;
}

struct rdma_cm_id *answer(struct rdma_cm_id *listener)
{
	struct seen request = expect_cm(listener, CONNECT_REQUEST);

	assert_ptr_equal(request.event.listen_id, listener);
	assert_int_equal(rdma_accept(request.event.id, fresh_param()), 0);
	return request.event.id;
}

void confirm(struct rdma_cm_id *client)
{
	expect_cm(client, CONNECT_RESPONSE);
	assert_int_equal(rdma_establish(client), 0);
}

struct cm_link open_link(void)
{
	struct cm_link link = { .listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", 0), 0) };

	link.client = dial(ip("127.0.0.1", port_of(link.listener)));
	link.server = answer(link.listener);
	confirm(link.client);
	expect_cm(link.server, ESTABLISHED);
	return link;
}

void close_link(struct cm_link *link)
{
	if (link->server)
		assert_int_equal(rdma_destroy_id(link->server), 0);
	if (link->client)
		end_id(link->client);
	end_id(link->listener);
}

struct ibv_mr *add_qp(struct rdma_cm_id *id, void *buffer, size_t size)
{
	struct ibv_qp_init_attr attr = { .cap = { 64, 64, 1, 1, 0 }, .qp_type = id->qp_type };
	struct ibv_mr *mr;

	assert_int_equal(rdma_create_qp(id, NULL, &attr), 0);
	mr = ibv_reg_mr(id->pd, buffer, size, IBV_ACCESS_LOCAL_WRITE);
	assert_non_null(mr);
	return mr;
}

void run_in_child(void **state)
{
	peer_join(peer_start(*(peer_main **)*state, NULL));
}
