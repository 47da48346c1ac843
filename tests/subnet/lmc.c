/* A port with several LIDs. */
#include "harness.h"

#include <stdlib.h>

#define LMC 2
#define LID_A 0x100
#define LID_B 0x200

static void set_lids(const char *host, unsigned int base)
{
	char command[200];

	snprintf(
		command, sizeof(command),
		"PATH=$PATH:/usr/sbin \"$VERBENA\" run --host %s -- ibportstate -D 0 1 lid %u lmc %u >/dev/null",
		host, base, LMC);
	assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): it is our own text. */
}

/* Returns one end, on host a, that has been introduced to the other, on host b. */
static struct endpoint *open_ends(enum ibv_qp_type type)
{
	struct endpoint *a, *b;

	set_lids("a", LID_A);
	set_lids("b", LID_B);
	a = open_peer(.host = "a", .type = type, .timeout = 8);
	b = open_peer(.host = "b", .type = type, .timeout = 8);
	assert_int_equal(a->port.lid, LID_A);
	assert_int_equal(a->port.lmc, LMC);
	introduce(a, b);
	return a;
}

static void connect_by(struct endpoint *e, uint8_t path_bits, uint16_t dlid)
{
	struct ibv_qp_attr attr = qp_attributes(e, IBV_QPS_RTR);

	advance_qp(e, IBV_QPS_INIT);
	attr.ah_attr.src_path_bits = path_bits;
	attr.ah_attr.dlid = dlid;
	assert_int_equal(modify_qp(e, attr, required_mask(IBV_QPT_RC, IBV_QPS_RTR)), 0);
	advance_qp(e, IBV_QPS_RTS);
}

static void a_connection_may_use_any_two_lids(void **state)
{
	struct endpoint *a = open_ends(IBV_QPT_RC), *b = a->other;

	connect_by(a, 1, LID_B + 3);
	/* Bits beyond the LMC do not count. */
	connect_by(b, 0x43, LID_A + 1);
	assert_delivers(a, b);
	assert_delivers(b, a);
	complete_send(a, IBV_WR_RDMA_READ, .length = 100 * KIB);
}

static void a_connection_takes_only_the_lid_that_it_names(void **state)
{
	struct endpoint *a = open_ends(IBV_QPT_RC);

	connect_by(a, 1, LID_B);
	connect_by(a->other, 0, LID_A);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
}

static void send_datagram(struct endpoint *e, void *path)
{
	assert_int_equal(ibv_destroy_ah(e->ah), 0);
	e->ah = ibv_create_ah(e->pd, path);
	assert_non_null(e->ah);
	complete_send(e, IBV_WR_SEND, .length = 8);
}

static void a_datagram_shows_both_its_lids(void **state)
{
	struct endpoint *a = open_ends(IBV_QPT_UD), *b = a->other;
	struct ibv_ah_attr path = { .dlid = LID_B + 2, .src_path_bits = 3, .port_num = PORT };
	struct ibv_wc wc;

	connect_pair(a, b);
	post_recv(b, .length = KIB);
	post_recv(b, .length = KIB);
	run_in(a, send_datagram, &path, sizeof(path));
	wc = expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_int_equal(wc.slid, LID_A + 3);
	assert_int_equal(wc.dlid_path_bits, 2);
	assert_int_equal(wc.src_qp, a->self.qpn);

	path.dlid = LID_B + (1 << LMC);
	run_in(a, send_datagram, &path, sizeof(path));
	assert_quiet(b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(a_connection_may_use_any_two_lids),
		CASE(a_connection_takes_only_the_lid_that_it_names),
		CASE(a_datagram_shows_both_its_lids),
	};

	return RUN_CASES(cases, argc, argv);
}
