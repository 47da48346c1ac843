/* Parent domains and thread domains. */
#include "harness.h"

static struct ibv_pd *alloc_parent(struct endpoint *a, struct ibv_td *td)
{
	struct ibv_pd *parent = ibv_alloc_parent_domain(
		a->context, &(struct ibv_parent_domain_init_attr){ .pd = a->pd, .td = td });

	assert_non_null(parent);
	return parent;
}

static void connect_in(struct endpoint *a, struct ibv_pd *pd)
{
	struct ibv_qp_init_attr init = qp_init_attributes(a);

	replace_qp(a, ibv_create_qp(pd, &init));
	connect_pair(a, open_peer(.type = a->config.type));
}

static void parent_domain_protects_like_its_pd(void **state)
{
	struct endpoint *a = open_local(.type = type_of(state));
	struct ibv_pd *parent;
	struct ibv_td *td;

	needs_delivery_on(type_of(state));
	td = ibv_alloc_td(a->context, &(struct ibv_td_init_attr){ 0 });
	parent = alloc_parent(a, td);
	assert_non_null(td);
	connect_in(a, parent);
	assert_delivers(a, a->other);
	assert_delivers(a->other, a);

	assert_int_equal(ibv_dealloc_td(td), EBUSY);
	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	destroy_qp(a);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
	assert_int_equal(ibv_dealloc_td(td), 0);
}

static void region_of_a_parent_domain_serves_its_pd(void **state)
{
	struct endpoint *a = open_pair(), *b = warm_up(a->other);
	struct ibv_pd *parent = alloc_parent(a, NULL);

	a->extra_mr = ibv_reg_mr(parent, a->buf, KIB, FULL_ACCESS);
	assert_non_null(a->extra_mr);
	pattern_fill(b->buf, KIB, 1);
	complete_send(b, IBV_WR_RDMA_WRITE, .length = KIB, .rkey = a->extra_mr->rkey);
	assert_pattern(a->buf, KIB, 1);
	deregister_extra(a);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
}

static void parent_domain_needs_a_pd_and_holds_it(void **state)
{
	struct ibv_context *context = open_local()->context;
	struct ibv_parent_domain_init_attr attr = { 0 };
	struct ibv_pd *parent;

	assert_refused(ibv_alloc_parent_domain(context, &attr), EINVAL);
	attr.pd = ibv_alloc_pd(context);
	parent = ibv_alloc_parent_domain(context, &attr);
	assert_int_equal(ibv_dealloc_pd(attr.pd), EBUSY);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
	assert_int_equal(ibv_dealloc_pd(attr.pd), 0);
}

static void cq_may_belong_to_a_parent_domain(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_cq_init_attr_ex attr = { .cqe = 1,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
					    .parent_domain = alloc_parent(a, NULL) };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(a->context, &attr);

	assert_non_null(cq);
	assert_int_equal(ibv_dealloc_pd(attr.parent_domain), EBUSY);
	assert_int_equal(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)), 0);
	assert_int_equal(ibv_dealloc_pd(attr.parent_domain), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE_ON_RC_UC_UD(parent_domain_protects_like_its_pd),
		CASE(region_of_a_parent_domain_serves_its_pd),
		CASE(parent_domain_needs_a_pd_and_holds_it),
		CASE(cq_may_belong_to_a_parent_domain),
	};

	return RUN_CASES(cases, argc, argv);
}
