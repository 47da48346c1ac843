#include "device/objects/query.h"

#include <endian.h>
#include <string.h>

#include "base/log.h"
#include "control/settings/identity.h"
#include "device/objects/profile_limits.h"

#define CAPABILITIES                                                                          \
	(IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_BAD_QKEY_CNTR | \
	 IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN)

#define ODP_MESSAGES (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_ALL \
	(ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

/* As the PortInfo attribute encodes it. */
#define ONE_VIRTUAL_LANE 1

static unsigned int capabilities_of(const struct device *device)
{
	const struct profile *profile = device->profile;
	bool is_ethernet = device->ports[0].is_ethernet;

	return CAPABILITIES | (is_ethernet ? 0 : IBV_DEVICE_AUTO_PATH_MIG) |
	       (profile->srq_resize && profile->max_srq ? IBV_DEVICE_SRQ_RESIZE : 0) |
	       (profile->max_mw ? IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B : 0) |
	       (profile->invalidation ? IBV_DEVICE_MEM_MGT_EXTENSIONS : 0) |
	       (profile->xrc && !is_ethernet ? IBV_DEVICE_XRC : 0);
}

static void query_basics(const struct engine *engine, const struct device *device,
			 struct ibv_device_attr *attr)
{
	const struct profile *profile = device->profile;
	__be64 guid = htobe64(device->guid);
	int groups = (int)profile->max_mcast_grp;

	*attr = (struct ibv_device_attr){
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = profile->max_mr_size,
		.page_size_cap = ~((uint64_t)getpagesize() - 1),
		.vendor_id = (uint32_t)profile->vendor_id,
		.vendor_part_id = (uint32_t)profile->vendor_part_id,
		.hw_ver = (uint32_t)profile->hw_ver,
		.device_cap_flags = capabilities_of(device),
		.max_qp = (int)profile->max_qp,
		.max_qp_wr = (int)profile->max_qp_wr,
		.max_sge = (int)profile->max_sge,
		.max_sge_rd = (int)profile->max_sge_rd,
		.max_cq = (int)profile->max_cq,
		.max_cqe = (int)profile->max_cqe,
		.max_mr = (int)profile->max_mr,
		.max_pd = (int)profile->max_pd,
		.max_qp_rd_atom = (int)profile->max_qp_rd_atom,
		.max_qp_init_rd_atom = (int)engine_max_rd_atomic(engine, profile),
		.max_mw = (int)profile->max_mw,
		.max_ah = (int)profile->max_ah,
		.max_srq = (int)profile->max_srq,
		.max_srq_wr = (int)profile->max_srq_wr,
		.max_srq_sge = (int)profile->max_srq_sge,
		.max_res_rd_atom = (int)(profile->max_qp_rd_atom * profile->max_qp),
		.atomic_cap = profile->atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
		.max_mcast_grp = groups,
		.max_mcast_qp_attach = groups ? (int)profile->max_mcast_qp_attach : 0,
		.max_total_mcast_qp_attach = groups * (int)profile->max_mcast_qp_attach,
		.max_pkeys = (uint16_t)device->ports[0].pkey_count,
		.local_ca_ack_delay = 15,
		.phys_port_cnt = device->port_count,
	};
	memcpy(attr->fw_ver, profile->fw_ver, sizeof(attr->fw_ver));
}

static void query_paging(const struct profile *profile, struct ibv_device_attr_ex *attr)
{
	uint32_t operations = ODP_ALL & ~(profile->atomics ? 0 : IBV_ODP_SUPPORT_ATOMIC) &
			      ~(profile->max_srq ? 0 : IBV_ODP_SUPPORT_SRQ_RECV);

	attr->odp_caps = (struct ibv_odp_caps){
		IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		{ operations, profile->uc ? operations & (ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE) : 0,
		  operations & ODP_MESSAGES },
	};
	if (attr->device_cap_flags_ex & IBV_DEVICE_XRC)
		attr->xrc_odp_caps = operations & ~IBV_ODP_SUPPORT_RECV;
}

int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	const struct profile *profile = profile_of(context);

	*attr = (struct ibv_device_attr_ex){
		.completion_timestamp_mask = profile->timestamps ? UINT64_MAX : 0,
		.hca_core_clock = profile->timestamps ? CORE_CLOCK_KHZ : 0,
		.device_cap_flags_ex = capabilities_of(device_of(context)),
		.max_dm_size = profile->max_dm_size,
		.phys_port_cnt_ex = device_of(context)->port_count,
	};
	query_basics(engine_of(context), device_of(context), &attr->orig_attr);
	if (profile->odp)
		query_paging(profile, attr);
	return context_check_device(context);
}

int query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr)
{
	const struct profile *profile;
	const struct session *session;
	const struct directory_host *host;
	const struct port *own;

	/* A child lacks the mappings that this reads. The other queries answer from copies. */
	context_claim(context);
	if (engine_of(context)->is_inherited)
		return engine_refuse_child();
	session = &engine_of(context)->session;
	if (context_check_device(context))
		return -EIO;
	own = device_port(device_of(context), port);
	if (!own)
		return -EINVAL;
	host = session_port(session, own->rail);
	profile = own->profile;
	*attr = (struct ibv_port_attr){
		.state = host->state,
		.max_mtu = (enum ibv_mtu)profile->max_mtu,
		.active_mtu = own->mtu,
		.gid_tbl_len = (int)own->gid_count,
		.port_cap_flags = host->capabilities,
		.max_msg_sz = (uint32_t)profile->max_msg_sz,
		.bad_pkey_cntr = doorbells_bad_pkeys(session->doorbells, own->host),
		.qkey_viol_cntr = (uint32_t)view_port_counter(session->view, own->rail,
							      COUNTER_QKEY_VIOLATIONS),
		.pkey_tbl_len = (uint16_t)own->pkey_count,
		.lid = host->lid,
		.sm_lid = host->sm_lid,
		.lmc = host->lmc,
		.sm_sl = host->sm_sl,
		.max_vl_num = ONE_VIRTUAL_LANE,
		.subnet_timeout = host->subnet_timeout,
		.active_width = (uint8_t)profile->active_width,
		.active_speed = (uint8_t)profile->active_speed,
		.phys_state = host->physical_state,
		.link_layer = IBV_LINK_LAYER_INFINIBAND,
	};
	if (own->is_ethernet) {
		attr->link_layer = IBV_LINK_LAYER_ETHERNET;
		attr->flags = IBV_QPF_GRH_REQUIRED;
	}
	return 0;
}

static enum ibv_gid_type gid_type_at(const struct port *port, uint32_t index)
{
	if (!port->is_ethernet)
		return IBV_GID_TYPE_IB;
	return port->v1_gids >> index & 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
	      struct ibv_gid_entry *entry)
{
	const struct engine *engine = engine_of(context);
	const struct port *own = device_port(device_of(context), port);
	int error = own ? port_check_index(index, own->gid_count, "GID") : -EINVAL;
	struct port now;

	if (!error)
		error = context_check_device(context);
	if (error)
		return error;
	now = *own;
	if (!engine->is_inherited)
		port_copy_tables(&now, engine->session.directory);
	*entry = (struct ibv_gid_entry){ .gid_index = index, .port_num = port };
	if (!port_has_gid_at(&now, index))
		return -ENODATA;
	entry->gid = now.gids[index];
	entry->gid_type = gid_type_at(&now, index);
	entry->ndev_ifindex = engine->session.devices->rails[own->rail].spec.netdev.index;
	return 0;
}

int query_pkey(struct ibv_context *context, uint32_t port, uint32_t index, __be16 *pkey)
{
	const struct engine *engine = engine_of(context);
	const struct port *own = device_port(device_of(context), port);
	int error = own ? port_check_index(index, own->pkey_count, "P_Key") : -EINVAL;

	if (!error)
		*pkey = htobe16(engine->is_inherited ?
					own->pkeys[index] :
					session_port(&engine->session, own->rail)->pkeys[index]);
	/* libibverbs looks for a file in sysfs. */
	return error ? -ENOENT : 0;
}
