/* Simulated hosts and separate fabrics. This process uses no verb, so each child may choose. */
#include "harness.h"

#define ALPHA .host = "alpha", .roce_number = 2
#define BETA .host = "beta", .roce_number = 3

static void hosts_have_their_own_stable_addresses(void **state)
{
	struct endpoint *a, *b, *neighbour, *elsewhere;

	skip_over_udp("a RoCE port has no LID, and the address that its user gives it");
	a = open_peer(ALPHA);
	b = open_peer(BETA);
	neighbour = open_peer(ALPHA);
	elsewhere = open_peer(BETA, .fabric = "another");
	assert_int_not_equal(a->self.lid, b->self.lid);
	assert_memory_not_equal(&a->self.gid, &b->self.gid, sizeof(a->self.gid));
	assert_int_equal(neighbour->self.lid, a->self.lid);
	assert_memory_equal(&neighbour->self.gid, &a->self.gid, sizeof(a->self.gid));
	assert_int_not_equal(neighbour->self.qpn, a->self.qpn);
	assert_int_equal(elsewhere->self.lid, b->self.lid);
	assert_memory_equal(&elsewhere->self.gid, &b->self.gid, sizeof(b->self.gid));
}

static void traffic_crosses_hosts(void **state)
{
	struct endpoint *a = open_peer(.type = type_of(state), ALPHA);
	struct endpoint *b = open_peer(.type = type_of(state), BETA);

	assert_delivers(connect_pair(a, b), b);
	assert_delivers(b, a);
	post_recv(b, .length = KIB);
	complete_send(a, IBV_WR_SEND);
	assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).slid, a->self.lid);
}

static void rdma_crosses_hosts(void **state)
{
	struct endpoint *a = open_peer(ALPHA), *b = open_peer(BETA);

	pattern_fill(warm_up(connect_pair(a, b))->buf, 100 * KIB, 1);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 100 * KIB);
	complete_send(a, IBV_WR_RDMA_READ, .offset = MIB / 2, .length = 100 * KIB);
	assert_pattern(a->buf + MIB / 2, 100 * KIB, 1);
}

static void assert_unreachable(struct endpoint *a, struct endpoint *b)
{
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTS);
	post_recv(b, .length = KIB);
	post_send(a, IBV_WR_SEND, .length = 8);
	expect_send(a, 0, a->config.type == IBV_QPT_RC ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	assert_quiet(b);
}

static void qp_number_means_nothing_on_another_host(void **state)
{
	struct endpoint *a = open_peer(.type = type_of(state), ALPHA, .timeout = 8);

	introduce(a, open_peer(.type = type_of(state), BETA));
	a->remote.lid = a->self.lid;
	a->remote.gid = a->self.gid;
	assert_unreachable(a, a->other);
}

static void fabrics_never_meet(void **state)
{
	struct endpoint *b = open_peer(.type = type_of(state), .fabric = "two", BETA);
	struct endpoint *a =
		open_peer(.type = type_of(state), .fabric = "one", ALPHA, .timeout = 8);

	skip_over_udp("RoCE is how fabrics do meet");
	introduce(a, b);
	assert_unreachable(a, b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(hosts_have_their_own_stable_addresses),
		CASE_ON_RC_UC_UD(traffic_crosses_hosts),
		CASE(rdma_crosses_hosts),
		CASE_ON_RC_UC_UD(qp_number_means_nothing_on_another_host),
		CASE_ON_RC_UC_UD(fabrics_never_meet),
	};

	return RUN_CASES(cases, argc, argv);
}
