/* The checker's rules that only a card's profile can break. This runs as an InfiniHost. */
#include <linux/capability.h>
#include <rdma/rdma_cma.h>
#include <sys/syscall.h>

#include "scenario.h"

#define SMALL .size = (4 * KIB), .max_rd_atomic = 4, .max_dest_rd_atomic = 4

/* For good. No other case needs one. */
static void drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	assert_int_equal(syscall(SYS_capset, &header, none), 0);
}

static void controlled_qkey(bool wrong)
{
	struct endpoint *a = open_local(SMALL, .type = IBV_QPT_UD);
	struct ibv_qp_attr attr = qp_attributes(a, IBV_QPS_INIT);

	drop_capabilities();
	attr.qkey = 0x7fffffffU + wrong;
	fails_if(wrong, EPERM, modify_qp(a, attr, required_mask(IBV_QPT_UD, IBV_QPS_INIT)));
}

static void low_port(bool wrong)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(1024 - wrong) };
	struct rdma_cm_id *id;

	drop_capabilities();
	assert_int_equal(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
	fails_if(wrong, EACCES, rdma_bind_addr(id, (struct sockaddr *)&address) ? errno : 0);
	assert_int_equal(rdma_destroy_id(id), 0);
}

static void write_of_no_bytes(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);

	post_send(a, IBV_WR_RDMA_WRITE, .length = !wrong);
	sent_unless(wrong, LOC_QP_OP_ERR, a);
}

static void empty_message_as_an_sge(bool wrong)
{
	struct endpoint *a = open_pair(SMALL);
	struct ibv_sge sge = piece_of(a, 0, 0);

	post_recv(a->other, .length = 8);
	post_send(a, IBV_WR_SEND, .sg_list = &sge, .num_sge = wrong);
	sent_unless(wrong, LOC_LEN_ERR, a);
}

static void send_that_is_lost_before_rts(bool wrong)
{
	struct endpoint *a = open_local(SMALL), *b = open_peer(SMALL);

	introduce(a, b);
	advance_qp(b, IBV_QPS_RTS);
	advance_qp(a, wrong ? IBV_QPS_RTR : IBV_QPS_RTS);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(write_of_no_bytes, "error", "empty-write", "empty_write_fails = yes"),
		SCENARIO(empty_message_as_an_sge, "error", "empty-sge", "empty_sge_fails = yes"),
		SCENARIO(send_that_is_lost_before_rts, "error", "qp-not-ready",
			 "ibv_post_send: *is lost"),
		SCENARIO(controlled_qkey, "warning", "needs-privilege", "0x80000000*CAP_NET_RAW"),
		SCENARIO(low_port, "warning", "needs-privilege", "rdma_bind_addr: port 1023"),
	};

	return RUN_CASES(cases, argc, argv);
}
