/* What the checker says of devices and GIDs. It runs on two devices with four GIDs each. */
#include "../check/scenario.h"
#include "../connections/rdma.h"
#include "rail.h"

#define USABLE 3
#define FIRST ((struct rail){ 0, 1, USABLE })
#define SECOND ((struct rail){ 1, 1, USABLE })

static void cq_of_another_device(bool wrong)
{
	struct endpoint *a = open_local(), *b = move_to(open_local(), SECOND);
	struct ibv_qp_init_attr init = qp_init_attributes(wrong ? b : a);
	struct ibv_qp *qp = ibv_create_qp(a->pd, &init);

	fails_if(wrong, EINVAL, qp ? ibv_destroy_qp(qp) : errno);
}

static void lkey_of_another_device(bool wrong)
{
	struct endpoint *a = connect_rails(open_local(), FIRST, open_local(), SECOND);

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .lkey = wrong ? a->other->lkey : a->lkey);
	sent_unless(wrong, LOC_PROT_ERR, a);
}

static void rkey_of_another_device(bool wrong)
{
	struct endpoint *a = connect_rails(open_local(), FIRST, open_local(), SECOND);

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .rkey = wrong ? a->self.rkey : 0);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

static void address_handle_of_another_device(bool wrong)
{
	struct endpoint *a = open_local(.type = IBV_QPT_UD);
	struct endpoint *b = move_to(open_local(.type = IBV_QPT_UD), (struct rail){ 1, 1, 1 });
	struct ibv_ah_attr path = path_to_remote(connect_pair(a, b));
	struct ibv_ah *own = a->ah;

	a->ah = ibv_create_ah(wrong ? b->pd : a->pd, &path);
	post_recv(b, .length = KIB);
	complete_send(a, IBV_WR_SEND, .length = 8);
	expect_recv(b, 0, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_ah(a->ah), 0);
	a->ah = own;
}

static void create_qp_for_id(struct peer *test, void *wrong)
{
	struct rdma_cm_id *id = route_to(new_id(RDMA_PS_TCP), ip("127.0.0.1", 1));
	struct ibv_pd *pd = ibv_alloc_pd(*(bool *)wrong ? open_device() : id->verbs);
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };

	fails_if(*(bool *)wrong, EINVAL, rdma_create_qp(id, pd, &init) ? errno : 0);
}

static void domain_of_another_context_than_the_id(bool wrong)
{
	peer_join(peer_start(create_qp_for_id, &wrong));
}

static void write_with_indexes(bool wrong, const char *host, uint8_t ours, uint8_t theirs)
{
	struct endpoint *b = open_peer(.host = host), *a = open_local(IMPATIENT);

	connect_rails(a, (struct rail){ 0, 1, wrong ? ours : USABLE }, b,
		      (struct rail){ 0, 1, wrong ? theirs : USABLE });
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void index_0_to_another_subnet(bool wrong)
{
	write_with_indexes(wrong, "far=127.0.9.1", 0, 0);
}

static void two_versions_of_roce(bool wrong)
{
	write_with_indexes(wrong, "near=127.0.0.9", 2, 3);
}

static void empty_gid(bool wrong)
{
	struct endpoint *a = move_to(open_local(), FIRST);

	introduce(a, a);
	fails_if(wrong, ENODATA, try_advance_on(a, (struct rail){ 0, 1, wrong ? 5 : USABLE }));
}

static void fence_of_ucx(bool wrong)
{
	struct endpoint *a = open_pair();

	if (wrong)
		a->remote = (struct address){ .rkey = 0xff };
	post_send(a, IBV_WR_RDMA_READ, .length = 8);
	sent_unless(wrong, REM_ACCESS_ERR, a);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(cq_of_another_device, "error", "bad-argument",
			 "send CQ is of device verbena1, but is used on verbena0"),
		SCENARIO(lkey_of_another_device, "error", "mr-wrong-pd",
			 "lkey * registered on verbena1, but the QP is on verbena0"),
		SCENARIO(rkey_of_another_device, "error", "mr-wrong-pd",
			 "rkey * registered on verbena0, but the QP is on verbena1"),
		SCENARIO(address_handle_of_another_device, "error", "bad-argument",
			 "address handle is of device verbena1"),
		SCENARIO(domain_of_another_context_than_the_id, "error", "bad-argument",
			 "rdma_create_qp: *id->verbs*another context"),
		SCENARIO(index_0_to_another_subnet, "error", "address-mismatch",
			 "RoCE v1 does not cross*GID index 3 here and 3 there"),
		SCENARIO(two_versions_of_roce, "error", "address-mismatch", "index 3 at both ends"),
		SCENARIO(empty_gid, "error", "port-index", "there is one at index 3"),
		SCENARIO(fence_of_ucx, "error", "mr-stale-rkey", "UCX_FENCE_MODE=weak"),
	};

	return RUN_CASES(cases, argc, argv);
}
