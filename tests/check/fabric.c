/* The checker's rules about partitions, and about a fabric that is down. */
#include "../faults/command.h"
#include "scenario.h"

/* Without a subnet manager's doing, only the first entry of a P_Key table is valid. */
static struct endpoint *open_with_pkey_index(enum ibv_qp_type type, uint16_t index)
{
	struct endpoint *a = open_local(.type = type, .timeout = 8);

	introduce(a, open_peer(.type = type));
	advance_qp(a->other, IBV_QPS_INIT);
	assert_int_equal(
		modify_qp(a->other, (struct ibv_qp_attr){ .pkey_index = index }, IBV_QP_PKEY_INDEX),
		0);
	advance_qp(a->other, IBV_QPS_RTS);
	advance_qp(a, IBV_QPS_RTS);
	post_recv(a->other, .length = KIB);
	return a;
}

static void connection_in_another_partition(bool wrong)
{
	struct endpoint *a = open_with_pkey_index(IBV_QPT_RC, wrong);

	post_send(a, IBV_WR_SEND);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void datagram_in_another_partition(bool wrong)
{
	struct endpoint *a = open_with_pkey_index(IBV_QPT_UD, wrong);

	complete_send(a, IBV_WR_SEND);
	assert_state(a->other, IBV_QPS_RTS);
}

static void send_with_link(enum ibv_qp_type type, bool is_down)
{
	struct endpoint *a = open_pair(.type = type, .timeout = 8);

	post_recv(a->other, .length = KIB);
	fault("link %s", is_down ? "down" : "up");
	post_send(a, IBV_WR_SEND);
	sent_unless(is_down && type == IBV_QPT_RC, RETRY_EXC_ERR, a);
	fault("link up");
}

static void request_on_a_down_link(bool wrong)
{
	send_with_link(IBV_QPT_RC, wrong);
}

static void datagram_on_a_down_link(bool wrong)
{
	send_with_link(IBV_QPT_UD, wrong);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(connection_in_another_partition, "error", "pkey-mismatch",
			 "P_Key is 0xffff, at index 0, and the peer's 0x0000, at index 1"),
		SCENARIO(datagram_in_another_partition, "error", "pkey-mismatch",
			 "with P_Key 0xffff: this QP's is 0x0000, at index 1"),
		SCENARIO(request_on_a_down_link, "warning", "path-down",
			 "has taken this host's link down"),
		SCENARIO(datagram_on_a_down_link, "warning", "path-down",
			 "ibv_post_send: *has taken this host's link down"),
	};

	return RUN_CASES(cases, argc, argv);
}
