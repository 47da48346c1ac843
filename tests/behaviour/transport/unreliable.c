/* UC and UD: addressing, silent drops, and the errors that do show. */
#include "harness.h"

#include <endian.h>

#define open_ud_pair(...) open_pair(.type = IBV_QPT_UD, __VA_ARGS__)

static void message_without_a_receive_is_dropped(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state)), *b = a->other;
	struct endpoint *marker = add_connection(a);

	complete_send(a, IBV_WR_SEND, .length = 1000);
	assert_delivers(marker, marker->other); /* It comes after the first on the same path. */
	assert_delivers(a, b);
	assert_quiet(b);
}

static void message_to_nobody_succeeds(void **state)
{
	struct endpoint *a = open_local(.type = type_of(state));

	introduce(a, open_peer(.type = type_of(state)));
	a->remote.qpn ^= 0x400000;
	advance_qp(a, IBV_QPS_RTS);
	for (int i = 0; i < 200; i++)
		complete_send(a, IBV_WR_SEND, .length = 1000);
	assert_state(a, IBV_QPS_RTS);
}

static void short_receive_fails_only_the_receiver(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state)), *b = a->other;
	size_t room = payload_offset(b) + 99;

	pattern_fill(a->buf, 100, 1);
	post_recv(b, .id = 1, .length = room);
	post_recv(b, .id = 2, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 100);
	expect_recv(b, 1, IBV_WC_LOC_LEN_ERR);
	expect_recv(b, 2, IBV_WC_WR_FLUSH_ERR);
	assert_zeros(b->buf + room, KIB);
	assert_state(b, IBV_QPS_ERR);
	assert_state(a, IBV_QPS_RTS);
}

static void bad_receive_key_fails_only_the_receiver(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state)), *b = a->other;

	post_recv(b, .length = KIB, .lkey = ~b->lkey);
	complete_send(a, IBV_WR_SEND, .length = 100);
	expect_recv(b, 0, IBV_WC_LOC_PROT_ERR);
	assert_state(b, IBV_QPS_ERR);
	assert_state(a, IBV_QPS_RTS);
}

static void failed_send_stops_only_the_send_queue(void **state)
{
	struct endpoint *a = open_pair(.type = type_of(state)), *b = a->other;

	assert_delivers(a, b);
	post_send(a, IBV_WR_SEND, .id = 1, .length = 8, .lkey = ~a->lkey, .unsignaled = true);
	post_send(a, IBV_WR_SEND, .id = 2);
	expect_send(a, 1, IBV_WC_LOC_PROT_ERR);
	expect_send(a, 2, IBV_WC_WR_FLUSH_ERR);
	assert_state(a, IBV_QPS_SQE);
	assert_delivers(b, a);

	set_state(a, IBV_QPS_RTS);
	assert_delivers(a, b);
}

static void uc_drops_a_bad_write_and_goes_on(void **state)
{
	struct endpoint *a = warm_up(open_pair(.type = IBV_QPT_UC)), *b = a->other;
	uint32_t read_only = register_extra(b, 0, MIB, IBV_ACCESS_LOCAL_WRITE).rkey;

	pattern_fill(a->buf, MIB, 1);
	for (size_t length = 8; length <= 128 * KIB; length *= 128) {
		complete_send(a, IBV_WR_RDMA_WRITE, .length = length, .rkey = ~a->remote.rkey);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = length, .rkey = read_only);
		complete_send(a, IBV_WR_RDMA_WRITE, .length = length,
			      .remote_offset = MIB - length + 1);
	}
	warm_up(a);
	assert_zeros(b->buf, MIB);
	assert_quiet(b);
	assert_delivers(a, b);
}

static void uc_starts_afresh_at_any_psn(void **state)
{
	struct endpoint *a = open_local(.type = IBV_QPT_UC), *b = open_peer(.type = IBV_QPT_UC);

	introduce(a, b);
	a->self.psn += 1000;
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTS);
	assert_delivers(a, b);
}

static void datagram_names_its_sender(void **state)
{
	struct endpoint *a = open_ud_pair(), *b = a->other;
	struct ibv_wc wc;

	post_recv(b, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 8);
	wc = expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_int_equal(wc.src_qp, a->self.qpn);
	assert_int_equal(wc.slid, a->self.lid);
	assert_int_equal(!!(wc.wc_flags & IBV_WC_GRH), path_to_remote(a).is_global);
}

static void replace_ah(struct endpoint *e, struct ibv_ah *ah)
{
	assert_non_null(ah);
	assert_int_equal(ibv_destroy_ah(e->ah), 0);
	e->ah = ah;
}

static void route_globally(struct endpoint *e, void *unused)
{
	struct ibv_ah_attr path = path_to_remote(e);

	path.is_global = true;
	path.sl = 5;
	path.grh.traffic_class = 0x28;
	path.grh.flow_label = 0x12345;
	replace_ah(e, ibv_create_ah(e->pd, &path));
}

static void global_route_delivers_its_header(void **state)
{
	struct endpoint *a = open_ud_pair(), *b = a->other;
	const struct ibv_grh *grh = (struct ibv_grh *)b->buf;
	struct ibv_wc wc;

	skip_over_udp("on RoCE, an IP header stands in for the GRH");
	route_globally(a, NULL);
	post_recv(b, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 8);
	wc = expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_true(wc.wc_flags & IBV_WC_GRH);
	assert_int_equal(wc.sl, 5);
	assert_int_equal(be32toh(grh->version_tclass_flow), 0x62812345);
	assert_int_equal(be16toh(grh->paylen), 12 + 8 + 8 + 4); /* BTH, DETH, payload, ICRC. */
	assert_int_equal(grh->next_hdr, 0x1b);
	assert_memory_equal(&grh->sgid, &a->self.gid, sizeof(grh->sgid));
	assert_memory_equal(&grh->dgid, &b->self.gid, sizeof(grh->dgid));
}

static void completion_is_enough_to_reply(void **state)
{
	struct endpoint *a = open_ud_pair(), *b = a->other;

	for (int global = 0; global < 2; global++) {
		struct ibv_wc wc;

		if (global)
			run_in(b, route_globally, NULL, 0);
		post_recv(a, .length = KIB);
		complete_send(b, IBV_WR_SEND, .length = 8);
		wc = expect_recv(a, 0, IBV_WC_SUCCESS);
		replace_ah(a, ibv_create_ah_from_wc(a->pd, &wc, (struct ibv_grh *)a->buf, PORT));
		a->remote.qpn = wc.src_qp;
		assert_delivers(a, b);
	}
}

static void one_qp_reaches_many_processes(void **state)
{
	struct endpoint *a = open_local(.type = IBV_QPT_UD), *peers[4];

	for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
		peers[i] = connect_pair(open_peer(.type = IBV_QPT_UD), a);
	for (size_t i = 0; i < 3 * ARRAY_SIZE(peers); i++) {
		struct endpoint *b = peers[i % ARRAY_SIZE(peers)];

		a->remote = b->self;
		assert_delivers(a, b);
		assert_delivers(b, a);
	}
}

static uint32_t qkey_violations(struct endpoint *e)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(e->context, PORT, &port), 0);
	return port.qkey_viol_cntr;
}

static void wrong_qkey_is_dropped_and_counted(void **state)
{
	struct endpoint *b = open_ud_pair(), *a = b->other;
	uint32_t before = qkey_violations(b);

	post_recv(b, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 1, .qkey = QKEY + 1);
	complete_send(a, IBV_WR_SEND, .length = 2);
	assert_int_equal(expect_recv(b, 0, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 2);
	assert_int_equal(qkey_violations(b), before + 1);
}

static void qkey_with_the_top_bit_means_the_senders_own(void **state)
{
	struct endpoint *a = open_ud_pair(), *b = a->other;
	struct ibv_qp_attr attr = { .qkey = 77 };

	assert_int_equal(modify_qp(a, attr, IBV_QP_QKEY), 0);
	assert_int_equal(modify_qp(b, attr, IBV_QP_QKEY), 0);
	post_recv(b, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 8, .qkey = 0x80000001);
	expect_recv(b, 0, IBV_WC_SUCCESS);
}

static void datagram_above_the_mtu_is_a_length_error(void **state)
{
	struct endpoint *a = open_ud_pair();

	post_recv(a->other, .length = MIB);
	post_send(a, IBV_WR_SEND, .length = (128 << a->port.active_mtu) + 1);
	expect_send(a, 0, IBV_WC_LOC_LEN_ERR);
	assert_state(a, IBV_QPS_SQE);
	assert_quiet(a->other);
}

int main(int argc, char **argv)
{
#define ON_UC_UD(function) CASE_ON(function, UC), CASE_ON(function, UD)
	const struct CMUnitTest cases[] = {
		ON_UC_UD(message_without_a_receive_is_dropped),
		ON_UC_UD(message_to_nobody_succeeds),
		ON_UC_UD(short_receive_fails_only_the_receiver),
		ON_UC_UD(bad_receive_key_fails_only_the_receiver),
		ON_UC_UD(failed_send_stops_only_the_send_queue),
		CASE(uc_drops_a_bad_write_and_goes_on),
		CASE(uc_starts_afresh_at_any_psn),
		CASE(datagram_names_its_sender),
		CASE(global_route_delivers_its_header),
		CASE(completion_is_enough_to_reply),
		CASE(one_qp_reaches_many_processes),
		CASE(wrong_qkey_is_dropped_and_counted),
		CASE(qkey_with_the_top_bit_means_the_senders_own),
		CASE(datagram_above_the_mtu_is_a_length_error),
	};

	return RUN_CASES(cases, argc, argv);
}
