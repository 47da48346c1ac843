/* Finding and querying the device, and the lifetimes of its objects. */
#include "harness.h"

#include <endian.h>
#include <fcntl.h>

static void list_holds_one_infiniband_adapter(void **state)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);
	struct ibv_device_attr attr;
	struct ibv_context *context;
	uint64_t guid;

	assert_int_equal(count, 1);
	assert_null(devices[1]);
	assert_int_equal(devices[0]->node_type, IBV_NODE_CA);
	assert_int_equal(devices[0]->transport_type, IBV_TRANSPORT_IB);
	guid = ibv_get_device_guid(devices[0]);
	context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);

	assert_string_equal(ibv_get_device_name(context->device), "verbena0");
	assert_int_equal(ibv_query_device(context, &attr), 0);
	assert_int_not_equal(guid, 0);
	assert_int_equal(attr.node_guid, guid);
	assert_int_not_equal(attr.vendor_id, 0);
	assert_int_equal(fcntl(context->cmd_fd, F_GETFD), FD_CLOEXEC);
	assert_int_equal(attr.phys_port_cnt, 1);
	assert_int_not_equal(attr.atomic_cap, IBV_ATOMIC_NONE);
	assert_int_equal(ibv_close_device(context), 0);
}

static void extended_query_agrees(void **state)
{
	struct ibv_context *context = open_local()->context;
	struct ibv_device_attr_ex extended;
	struct ibv_device_attr plain;

	memset(&plain, 0, sizeof(plain));
	assert_int_equal(ibv_query_device(context, &plain), 0);
	assert_int_equal(ibv_query_device_ex(context, NULL, &extended), 0);
	assert_memory_equal(&extended.orig_attr, &plain, sizeof(plain));
}

static void port_is_active(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_port_attr port;

	assert_int_equal(a->port.state, IBV_PORT_ACTIVE);
	assert_int_equal(a->port.link_layer,
			 harness_options.udp ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND);
	assert_int_equal(a->port.active_mtu, IBV_MTU_4096);
	assert_int_equal(a->port.max_msg_sz, GIB);
	if (harness_options.udp)
		assert_int_equal(a->port.lid, 0);
	else
		assert_in_range(a->port.lid, 1, 0xbfff);
	assert_int_equal(ibv_query_port(a->context, 0, &port), EINVAL);
	assert_int_equal(ibv_query_port(a->context, 2, &port), EINVAL);
}

static void gid_table_holds_the_link_local_address(void **state)
{
	struct endpoint *a = open_local();
	struct ibv_gid_entry entry, table[4];
	union ibv_gid gid;

	skip_over_udp("the GIDs of a RoCE port are made from its IP address");
	assert_int_equal(be64toh(a->self.gid.global.subnet_prefix), 0xfe80000000000000);
	assert_int_equal(a->self.gid.global.interface_id, ibv_get_device_guid(a->context->device));
	assert_int_equal(ibv_query_gid_ex(a->context, PORT, 0, &entry, 0), 0);
	assert_memory_equal(&entry.gid, &a->self.gid, sizeof(gid));
	assert_int_equal(entry.gid_type, IBV_GID_TYPE_IB);
	assert_int_equal(entry.port_num, PORT);
	assert_int_equal(ibv_query_gid_table(a->context, table, ARRAY_SIZE(table), 0), 1);
	assert_memory_equal(&table[0], &entry, sizeof(entry));

	assert_int_equal(ibv_query_gid(a->context, PORT, a->port.gid_tbl_len, &gid), -1);
	assert_int_equal(ibv_query_gid(a->context, PORT + 1, 0, &gid), -1);
	assert_int_equal(ibv_query_gid_ex(a->context, PORT, a->port.gid_tbl_len, &entry, 0),
			 EINVAL);
}

static void pkey_table_holds_the_default_partition(void **state)
{
	struct endpoint *a = open_local();
	__be16 pkey = 0;

	assert_int_equal(ibv_query_pkey(a->context, PORT, 0, &pkey), 0);
	assert_int_equal(pkey, 0xffff);
	assert_int_equal(ibv_get_pkey_index(a->context, PORT, pkey), 0);
	assert_int_equal(ibv_get_pkey_index(a->context, PORT, htobe16(0x8001)), -1);
	assert_int_equal(ibv_query_pkey(a->context, PORT, a->port.pkey_tbl_len, &pkey), -1);
	assert_int_equal(errno, ENOENT);
}

static void objects_describe_themselves(void **state)
{
	struct endpoint *a = open_local(.channel = true, .srq = true);

	assert_ptr_equal(a->pd->context, a->context);
	assert_ptr_equal(a->channel->context, a->context);
	assert_ptr_equal(a->send_cq->context, a->context);
	assert_ptr_equal(a->send_cq->channel, a->channel);
	assert_ptr_equal(a->srq->pd, a->pd);
	assert_ptr_equal(a->mr->pd, a->pd);
	assert_ptr_equal(a->mr->addr, a->buf);
	assert_int_equal(a->mr->length, a->config.size);
	assert_ptr_equal(a->qp->context, a->context);
	assert_ptr_equal(a->qp->pd, a->pd);
	assert_ptr_equal(a->qp->send_cq, a->send_cq);
	assert_ptr_equal(a->qp->recv_cq, a->recv_cq);
	assert_ptr_equal(a->qp->srq, a->srq);
	assert_int_equal(a->qp->qp_type, IBV_QPT_RC);
	assert_int_equal(a->qp->state, IBV_QPS_RESET);
	assert_in_range(a->qp->qp_num, 2, 0xfffffe);
}

static void object_in_use_is_busy_and_stays_usable(void **state)
{
	struct endpoint *a = open_pair(.channel = true, .srq = true);

	assert_int_equal(ibv_destroy_comp_channel(a->channel), EBUSY);
	assert_int_equal(ibv_destroy_cq(a->send_cq), EBUSY);
	assert_int_equal(ibv_destroy_cq(a->recv_cq), EBUSY);
	assert_int_equal(ibv_destroy_srq(a->srq), EBUSY);
	assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
	assert_delivers(a, a->other);
	assert_delivers(a->other, a);
}

#define assert_keeps_pd_busy(pd, create, destroy)            \
	do {                                                 \
		void *object = create;                       \
                                                             \
		assert_non_null(object);                     \
		assert_int_equal(ibv_dealloc_pd(pd), EBUSY); \
		assert_int_equal(destroy(object), 0);        \
	} while (0)

static void each_kind_of_object_keeps_its_pd_busy(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_pd *pd = ibv_alloc_pd(a->context);
	struct ibv_ah_attr path = path_to_remote(a);
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_qp_init_attr qp = qp_init_attributes(a);

	assert_keeps_pd_busy(pd, ibv_reg_mr(pd, a->buf, 1, 0), ibv_dereg_mr);
	assert_keeps_pd_busy(pd, ibv_create_ah(pd, &path), ibv_destroy_ah);
	assert_keeps_pd_busy(pd, ibv_create_srq(pd, &srq), ibv_destroy_srq);
	assert_keeps_pd_busy(pd, ibv_create_qp(pd, &qp), ibv_destroy_qp);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
}

static void bad_arguments_are_invalid(void **state)
{
	struct endpoint *a = open_pair();
	struct ibv_ah_attr path = path_to_remote(a);
	struct ibv_qp_init_attr qp = qp_init_attributes(a);

	assert_refused(ibv_create_cq(a->context, 0, NULL, NULL, 0), EINVAL);
	assert_refused(ibv_create_cq(a->context, 1, NULL, NULL, a->context->num_comp_vectors),
		       EINVAL);
	qp.send_cq = NULL;
	assert_refused(ibv_create_qp(a->pd, &qp), EINVAL);
	path.port_num = PORT + 1;
	assert_refused(ibv_create_ah(a->pd, &path), EINVAL);
	path.port_num = PORT;
	path.is_global = true;
	path.grh.sgid_index = 255;
	assert_refused(ibv_create_ah(a->pd, &path), EINVAL);
}

static void closing_the_device_ends_its_objects(void **state)
{
	struct endpoint *a = warm_up(open_pair(.timeout = 10, .channel = true)), *b = a->other;
	struct endpoint *bystander = open_pair();

	close_device_only(b);
	pattern_fill(a->buf, 8, 1);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
	assert_zeros(b->buf, 8);
	close_device_only(a);
	assert_delivers(bystander, bystander->other);
}

static void device_can_be_opened_again_and_again(void **state)
{
	struct endpoint *b = open_peer();

	for (int i = 0; i < 50; i++) {
		struct endpoint *a = connect_pair(open_local(), b);

		assert_delivers(a, b);
		assert_delivers(b, a);
		close_endpoint(a);
		set_state(b, IBV_QPS_RESET);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(list_holds_one_infiniband_adapter),
		CASE(extended_query_agrees),
		CASE(port_is_active),
		CASE(gid_table_holds_the_link_local_address),
		CASE(pkey_table_holds_the_default_partition),
		CASE(objects_describe_themselves),
		CASE(object_in_use_is_busy_and_stays_usable),
		CASE(each_kind_of_object_keeps_its_pd_busy),
		CASE(bad_arguments_are_invalid),
		CASE(closing_the_device_ends_its_objects),
		CASE(device_can_be_opened_again_and_again),
	};

	return RUN_CASES(cases, argc, argv);
}
