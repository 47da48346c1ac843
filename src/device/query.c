#include "device/query.h"

#include <endian.h>

#include "base/log.h"
#include "control/identity.h"

#define CAPABILITIES                                                                           \
	(IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | \
	 IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW |           \
	 IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS)

#define ODP_MESSAGES (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_ALL \
	(ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

/* Encodings of the PortInfo attribute, which make up PORT_RATE. */
enum {
	WIDTH_4X = 2,
	SPEED_EDR = 32,
	PHYSICAL_LINK_UP = 5,
	ONE_VIRTUAL_LANE = 1
};

int port_check(uint32_t port)
{
	if (port != PORT_NUMBER)
		return log_refusal(-EINVAL, RULE_PORT_INDEX,
				   "port_num is %u, but the only port is %d", port, PORT_NUMBER);
	return 0;
}

int port_check_index(uint32_t port, uint32_t index, uint32_t length, const char *table)
{
	if (index >= length)
		return log_refusal(-EINVAL, RULE_PORT_INDEX,
				   "the %s index is %u, but the port's last is %u", table, index,
				   length - 1);
	return port_check(port);
}

int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	const struct engine *engine = engine_of(context);
	__be64 guid = engine->port.gids[0].global.interface_id;
	bool has_xrc = !engine->port.is_ethernet;
	unsigned int capabilities = CAPABILITIES | (has_xrc ? IBV_DEVICE_XRC : 0);
	int groups = engine->roce ? 0 : MAX_MULTICAST_GROUPS;

	*attr = (struct ibv_device_attr_ex){
		.odp_caps = { IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			      { ODP_ALL, ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE, ODP_MESSAGES } },
		.xrc_odp_caps = has_xrc ? ODP_ALL & ~IBV_ODP_SUPPORT_RECV : 0,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = CORE_CLOCK_KHZ,
		.device_cap_flags_ex = capabilities,
		.max_dm_size = MAX_DM_BYTES,
		.phys_port_cnt_ex = 1,
	};
	attr->orig_attr = (struct ibv_device_attr){
		.fw_ver = DEVICE_FIRMWARE,
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~((uint64_t)getpagesize() - 1),
		.vendor_id = DEVICE_VENDOR,
		.hw_ver = DEVICE_REVISION,
		.max_qp = MAX_QP,
		.max_qp_wr = MAX_QP_WR,
		.device_cap_flags = capabilities,
		.max_sge = MAX_SGE,
		.max_sge_rd = MAX_SGE,
		.max_cq = MAX_CQ,
		.max_cqe = MAX_CQE,
		.max_mr = MAX_MR,
		.max_pd = MAX_PD,
		.max_qp_rd_atom = MAX_RD_ATOMIC,
		.max_res_rd_atom = MAX_RD_ATOMIC * MAX_QP,
		.max_qp_init_rd_atom = MAX_RD_ATOMIC,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mw = MAX_MW,
		.max_mcast_grp = groups,
		.max_mcast_qp_attach = groups ? MAX_QPS_PER_GROUP : 0,
		.max_total_mcast_qp_attach = groups * MAX_QPS_PER_GROUP,
		.max_ah = MAX_AH,
		.max_srq = MAX_SRQ,
		.max_srq_wr = MAX_SRQ_WR,
		.max_srq_sge = MAX_SGE,
		.max_pkeys = PORT_TABLE_LENGTH,
		.local_ca_ack_delay = 15,
		.phys_port_cnt = 1,
	};
	return 0;
}

int query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr)
{
	const struct session *session;
	const struct port *own;

	/* A child lacks the mappings that this reads. The other queries answer from constants. */
	context_claim(context);
	if (engine_of(context)->is_inherited)
		return engine_refuse_child();
	session = &engine_of(context)->session;
	own = &engine_of(context)->port;
	*attr = (struct ibv_port_attr){
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = own->mtu,
		.gid_tbl_len = (int)own->gid_count,
		.port_cap_flags = PORT_CAPABILITIES,
		.max_msg_sz = MAX_MESSAGE_SIZE,
		.qkey_viol_cntr = (uint32_t)session->view->counters[COUNTER_QKEY_VIOLATIONS],
		.pkey_tbl_len = PORT_TABLE_LENGTH,
		.lid = session_lid(session),
		.sm_lid = SM_LID,
		.max_vl_num = ONE_VIRTUAL_LANE,
		.subnet_timeout = 18,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = PHYSICAL_LINK_UP,
		.link_layer = IBV_LINK_LAYER_INFINIBAND,
	};
	if (own->is_ethernet) {
		attr->link_layer = IBV_LINK_LAYER_ETHERNET;
		attr->port_cap_flags = ETHERNET_PORT_CAPABILITIES;
		attr->flags = IBV_QPF_GRH_REQUIRED;
		attr->sm_lid = attr->subnet_timeout = 0;
	}
	return port_check(port);
}

int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
	      struct ibv_gid_entry *entry)
{
	const struct engine *engine = engine_of(context);
	int error = port_check_index(port, index, engine->port.gid_count, "GID");

	if (error)
		return error;
	*entry = (struct ibv_gid_entry){
		.gid = engine->port.gids[index],
		.gid_index = index,
		.port_num = port,
		.gid_type = engine->port.is_ethernet ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB,
		.ndev_ifindex = engine->session.settings.host.netdev.index,
	};
	return 0;
}

int query_pkey(struct ibv_context *context, uint32_t port, uint32_t index, __be16 *pkey)
{
	int error = port_check_index(port, index, PORT_TABLE_LENGTH, "P_Key");

	if (!error)
		*pkey = htobe16(DEFAULT_PKEY);
	return error;
}
