/* `verbena fault`, as rdma_cm sees it. A case is on the host "alpha", its peer on "beta". */
#include <arpa/inet.h>

#include "../connections/rdma.h"
#include "command.h"

#define SERVICE 7100

static struct sockaddr *beta(uint16_t port)
{
	const struct in_addr address = roce_address(1);
	char text[INET_ADDRSTRLEN];

	return ip(inet_ntop(AF_INET, &address, text, sizeof(text)), port);
}

static void move_to_beta(void)
{
	char host[64];

	snprintf(host, sizeof(host), "beta=%s", inet_ntoa(roce_address(1)));
	setenv("VERBENA_HOST", host, 1);
}

/* Accepts a connection, and then waits to be killed. */
static void serve(struct peer *test, void *unused)
{
	struct rdma_cm_id *listener, *id;

	move_to_beta();
	listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", SERVICE), 1);
	peer_meet(test);
	id = answer(listener);
	expect_cm(id, ESTABLISHED);
	peer_meet(test);
	peer_meet(test);
}

static struct peer *start_server(peer_main *body)
{
	struct peer *server;

	fault("clear");
	fault("--fabric %s clear", far_fabric());
	server = peer_start(body, NULL);
	peer_meet(server);
	return server;
}

static struct rdma_cm_id *connect_to(struct peer *server)
{
	struct rdma_cm_id *id = dial(beta(SERVICE));

	confirm(id);
	peer_meet(server);
	return id;
}

static void assert_unresolved(int error)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(id, NULL, beta(SERVICE), 1000), 0);
	assert_int_equal(expect_cm(id, ADDR_ERROR).event.status, -error);
	end_id(id);
}

static void an_address_does_not_resolve_across_a_cut(void)
{
	struct peer *server = start_server(serve);
	struct rdma_cm_id *keeper = new_id(RDMA_PS_TCP);

	fault("link down alpha");
	assert_unresolved(ENETUNREACH);
	fault("link up alpha");
	fault("partition alpha");
	assert_unresolved(ETIMEDOUT);
	fault("heal");
	end_id(connect_to(server));
	end_id(keeper);
}

static void serve_late(struct peer *test, void *unused)
{
	struct rdma_cm_id *listener;

	move_to_beta();
	listener = listen_at(RDMA_PS_TCP, ip("0.0.0.0", SERVICE), 2);
	peer_meet(test);
	peer_meet(test);
	assert_no_event(listener);
	peer_meet(test);
	answer(listener);
	peer_meet(test);
}

/* The manager repeats the request after four seconds. */
static void a_request_gets_through_after_the_cut(void)
{
	struct peer *server = start_server(serve_late);
	struct rdma_cm_id *id = route_to(new_id(RDMA_PS_TCP), beta(SERVICE));

	fault("--fabric %s link down beta", far_fabric());
	assert_int_equal(rdma_connect(id, fresh_param()), 0);
	assert_no_event(id);
	peer_meet(server);
	peer_meet(server);
	fault("--fabric %s link up beta", far_fabric());
	confirm(id);
	end_id(id);
}

static void serve_after_reboot(struct peer *test, void *unused)
{
	peer_meet(test);
	serve(test, NULL);
}

static void power_loss_sends_no_disconnect(void)
{
	struct peer *server = start_server(serve),
		    *successor = peer_start(serve_after_reboot, NULL);
	struct rdma_cm_id *id = connect_to(server);

	fault("--fabric %s power off beta", far_fabric());
	assert_no_event(id);
	fault("--fabric %s power on beta", far_fabric());
	peer_meet(successor);
	peer_meet(successor);
	end_id(connect_to(successor));
	assert_no_event(id);

	/* The host has forgotten the connection, and answers for it at once. */
	assert_int_equal(rdma_disconnect(id), 0);
	assert_int_equal(expect_cm(id, DISCONNECTED).event.status, 0);
	end_id(id);
}

static void lose_device(struct peer *test, void *unused)
{
	struct rdma_cm_id *wildcard, *bound, *connected, *idle;

	move_to_beta();
	wildcard = listen_at(RDMA_PS_TCP, ip("0.0.0.0", SERVICE), 1);
	bound = listen_at(RDMA_PS_TCP, beta(SERVICE + 1), 1);
	idle = new_id(RDMA_PS_TCP);
	peer_meet(test);
	connected = answer(wildcard);
	expect_cm(connected, ESTABLISHED);
	peer_meet(test);

	assert_ptr_equal(expect_cm(connected, DEVICE_REMOVAL).event.id, connected);
	assert_ptr_equal(expect_cm(bound, DEVICE_REMOVAL).event.id, bound);
	assert_no_event(wildcard);
	assert_no_event(idle);
	assert_fails(rdma_disconnect(connected), ENXIO);
	end_id(connected);
	end_id(bound);
	peer_meet(test);
	peer_meet(test);
}

static void a_fatal_device_takes_its_ids_along(void)
{
	struct peer *server = start_server(lose_device);
	struct rdma_cm_id *id = connect_to(server), *late;

	fault("--fabric %s device fatal beta", far_fabric());
	peer_meet(server);
	assert_no_event(id);
	late = dial(beta(SERVICE + 1));
	assert_int_equal(expect_cm(late, REJECTED).event.status, REJECT_NO_LISTENER);
	end_id(late);
	end_id(id);
}

#define GAMMA "192.0.2.77"

static void bind_to_loopback(struct peer *test, void *unused)
{
	struct rdma_cm_id *listener, *bound;

	setenv("VERBENA_HOST", "gamma=" GAMMA, 1);
	listener = listen_at(RDMA_PS_TCP, ip("127.0.0.1", SERVICE), 1);
	assert_null(listener->verbs);
	assert_address(rdma_get_local_addr(listener), "127.0.0.1", SERVICE);
	bound = new_id(RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(bound, ip(GAMMA, SERVICE)), EADDRNOTAVAIL);
	assert_int_equal(rdma_bind_addr(bound, ip(GAMMA, SERVICE + 1)), 0);
	assert_non_null(bound->verbs);
	peer_meet(test);
	expect_cm(answer(listener), ESTABLISHED);
	peer_meet(test);
}

/* Alpha's address is a loopback one. An Ethernet port would need an interface with gamma's. */
static void loopback_is_a_wildcard_on_a_host_with_an_address(void)
{
	struct peer *server = harness_options.udp ? NULL : start_server(bind_to_loopback);

	assert_non_null(listen_at(RDMA_PS_TCP, ip("127.0.0.1", SERVICE), 1)->verbs);
	if (server) {
		struct rdma_cm_id *id = dial(ip(GAMMA, SERVICE));

		confirm(id);
		peer_meet(server);
		end_id(id);
	}
}

static void late_events_leave_the_connection_standing(void)
{
	struct peer *server = start_server(serve);
	struct rdma_cm_id *id = connect_to(server), *idle = new_id(RDMA_PS_TCP);
	struct rdma_cm_id *resolved = route_to(new_id(RDMA_PS_TCP), beta(SERVICE));
	struct rdma_cm_id *wildcard = listen_at(RDMA_PS_TCP, ip("0.0.0.0", SERVICE), 1);

	fault("event UNREACHABLE alpha");
	assert_int_equal(expect_cm(id, UNREACHABLE).event.status, -ETIMEDOUT);
	fault("event rdma-cm-event-addr-change alpha");
	assert_int_equal(expect_cm(id, ADDR_CHANGE).event.status, 0);
	expect_cm(resolved, ADDR_CHANGE);
	fault("--fabric %s event ADDR_CHANGE beta", far_fabric());
	assert_no_event(id);
	assert_no_event(idle);
	assert_no_event(wildcard);
	assert_int_equal(try_fault("event ESTABLISHED alpha"), 2);

	assert_int_equal(rdma_disconnect(id), 0);
	peer_meet(server);
	assert_int_equal(expect_cm(id, DISCONNECTED).event.status, 0);
	end_id(id);
	fault("event DEVICE_REMOVAL alpha");
	expect_cm(resolved, DEVICE_REMOVAL);
	end_id(resolved);
}

struct script {
	void (*play)(void);
};

static void play_on_alpha(struct peer *test, void *script)
{
	setenv("VERBENA_HOST", "alpha", 1);
	if (harness_options.udp)
		use_roce("near", 0);
	((struct script *)script)->play();
	peer_kill_all();
}

/* librdmacm opens the device for good, and a later child could not move to another host. */
static void play_in_child(void **state)
{
	peer_join(peer_start(play_on_alpha, *state));
}

#define CASE_IN_CHILD(function) NAMED_CASE(#function, play_in_child, &(struct script){ function })

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_IN_CHILD(an_address_does_not_resolve_across_a_cut),
		CASE_IN_CHILD(a_request_gets_through_after_the_cut),
		CASE_IN_CHILD(power_loss_sends_no_disconnect),
		CASE_IN_CHILD(a_fatal_device_takes_its_ids_along),
		CASE_IN_CHILD(late_events_leave_the_connection_standing),
		CASE_IN_CHILD(loopback_is_a_wildcard_on_a_host_with_an_address),
	};

	return RUN_CASES(cases, argc, argv);
}
