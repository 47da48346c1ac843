/* The checker's rules about rdma_cm. */
#include "../connections/rdma.h"
#include "scenario.h"

static void connect_before_the_route(bool wrong)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", 7000), 1000), 0);
	expect_cm(id, ADDR_RESOLVED);
	if (!wrong) {
		assert_int_equal(rdma_resolve_route(id, 1000), 0);
		expect_cm(id, ROUTE_RESOLVED);
	}
	fails_if(wrong, EINVAL, rdma_connect(id, fresh_param()) ? errno : 0);
	end_id(id);
}

static void private_data_one_byte_over(bool wrong)
{
	struct rdma_cm_id *id = route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", 7000));
	struct rdma_conn_param *param = fresh_param();
	const char data[57] = "";

	param->private_data = data;
	param->private_data_len = 56 + wrong;
	fails_if(wrong, EINVAL, rdma_connect(id, param) ? errno : 0);
	end_id(id);
}

static void port_taken(bool wrong)
{
	struct rdma_cm_id *first = listen_at(RDMA_PS_TCP, ip("127.0.0.1", 7001), 1);
	struct rdma_cm_id *second = new_id(RDMA_PS_TCP);

	fails_if(wrong, EADDRINUSE,
		 rdma_bind_addr(second, ip("127.0.0.1", 7002 - wrong)) ? errno : 0);
	end_id(second);
	end_id(first);
}

static void take_event_and_destroy(struct peer *test, void *wrong)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_cm_event *event;

	assert_int_equal(rdma_resolve_addr(id, NULL, ip("127.0.0.1", 7000), 1000), 0);
	assert_int_equal(rdma_get_cm_event(id->channel, &event), 0);
	if (!*(bool *)wrong)
		rdma_ack_cm_event(event);
	peer_meet(test);
	rdma_destroy_id(id);
	peer_meet(test);
}

static void event_never_acknowledged(bool wrong)
{
	struct peer *child = peer_start(take_event_and_destroy, &wrong);

	peer_meet(child);
	let_it_hang(wrong);
	peer_kill(child);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(event_never_acknowledged, "error", "event-not-acked",
			 "rdma_destroy_id: *; waiting"),
		SCENARIO(connect_before_the_route, "error", "cm-call-order",
			 "rdma_connect: this must follow"),
		SCENARIO(private_data_one_byte_over, "error", "cm-private-data",
			 "57 bytes*room for 56"),
		SCENARIO(port_taken, "warning", "call-failed",
			 "rdma_bind_addr: port 7001 is taken"),
	};

	return RUN_CASES(cases, argc, argv);
}
