#include "tools/ipoib/adapter.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "control/settings/identity.h"
#include "tools/common/die.h"
#include "wire/grh.h"
#include "wire/packet.h"
#include "wire/pkey.h"

#define PORT 1
#define BATCH 64
#define BUFFER_SIZE ((size_t)GRH_SIZE + IPOIB_HEADER_SIZE + IPOIB_MAX_MTU)
#define BUFFERS (RECEIVE_SLOTS + SEND_SLOTS)

static void make_nonblocking(int fd)
{
	must(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
}

static void create_qp(struct adapter *adapter)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = adapter->cq,
		.recv_cq = adapter->cq,
		.cap = { SEND_SLOTS, RECEIVE_SLOTS, 1, 1, 0 },
		.qp_type = IBV_QPT_UD,
		.sq_sig_all = true,
	};

	adapter->qp = must_get(ibv_create_qp(adapter->pd, &attr), "ibv_create_qp");
	adapter->pkey_index = -1;
}

static void open_umad(struct adapter *adapter)
{
	adapter->umad = must_get(calloc(1, sizeof(struct ib_user_mad) + MAD_SIZE), "calloc");
	adapter->umad_port = umad_open_port(ibv_get_device_name(adapter->context->device), PORT);
	if (adapter->umad_port < 0)
		must(-adapter->umad_port, "umad_open_port");
	adapter->umad_agent =
		umad_register(adapter->umad_port, CLASS_SA, SA_CLASS_VERSION, 0, NULL);
	if (adapter->umad_agent < 0)
		must(-adapter->umad_agent, "umad_register");
}

void adapter_open(struct adapter *adapter)
{
	struct ibv_device **devices = must_get(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_context *context;

	if (!devices[0])
		die("there is no RDMA device");
	context = adapter->context = must_get(ibv_open_device(devices[0]), "ibv_open_device");
	ibv_free_device_list(devices);
	adapter->pd = must_get(ibv_alloc_pd(context), "ibv_alloc_pd");
	adapter->buffers = must_get(calloc(BUFFERS, BUFFER_SIZE), "calloc");
	adapter->mr = must_get(ibv_reg_mr(adapter->pd, adapter->buffers, BUFFERS * BUFFER_SIZE,
					  IBV_ACCESS_LOCAL_WRITE),
			       "ibv_reg_mr");
	adapter->channel = must_get(ibv_create_comp_channel(context), "ibv_create_comp_channel");
	adapter->cq = must_get(ibv_create_cq(context, BUFFERS, NULL, adapter->channel, 0),
			       "ibv_create_cq");
	make_nonblocking(adapter->channel->fd);
	make_nonblocking(context->async_fd);
	create_qp(adapter);
	open_umad(adapter);
}

void adapter_close(struct adapter *adapter)
{
	umad_close_port(adapter->umad_port);
	free(adapter->umad);
	ibv_destroy_qp(adapter->qp);
	for (int i = 0; i < SEND_SLOTS; i++) {
		if (adapter->slots[i].ah)
			ibv_destroy_ah(adapter->slots[i].ah);
	}
	ibv_destroy_cq(adapter->cq);
	ibv_destroy_comp_channel(adapter->channel);
	ibv_dereg_mr(adapter->mr);
	ibv_dealloc_pd(adapter->pd);
	ibv_close_device(adapter->context);
	free(adapter->buffers);
}

/* A request's id is the number of its buffer. Those for receiving come first. */
static uint8_t *buffer_of(const struct adapter *adapter, uint64_t id)
{
	return adapter->buffers + id * BUFFER_SIZE;
}

static void post_receive(struct adapter *adapter, uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)buffer_of(adapter, id), BUFFER_SIZE, adapter->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;

	must(ibv_post_recv(adapter->qp, &wr, &bad), "ibv_post_recv");
}

static void modify_qp(struct adapter *adapter, struct ibv_qp_attr attr, int mask)
{
	must(ibv_modify_qp(adapter->qp, &attr, mask), "ibv_modify_qp");
}

/* The QP keeps its number, which the neighbours know. */
static void restart_qp(struct adapter *adapter, int pkey_index)
{
	struct ibv_wc wc;

	modify_qp(adapter, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	while (ibv_poll_cq(adapter->cq, 1, &wc) > 0)
		;
	adapter->completed = adapter->posted;
	modify_qp(adapter,
		  (struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT,
					.pkey_index = (uint16_t)pkey_index,
					.port_num = PORT,
					.qkey = adapter->qkey },
		  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	for (uint64_t id = 0; id < RECEIVE_SLOTS; id++)
		post_receive(adapter, id);
	modify_qp(adapter, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE);
	modify_qp(adapter, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
		  IBV_QP_STATE | IBV_QP_SQ_PSN);
	adapter->pkey_index = pkey_index;
}

static int find_pkey(const struct adapter *adapter, uint16_t pkey)
{
	uint32_t count = min_u32(adapter->port.pkey_tbl_len, MAX_PKEYS);
	uint16_t table[MAX_PKEYS];

	for (uint32_t i = 0; i < count; i++) {
		must(ibv_query_pkey(adapter->context, PORT, (int)i, &table[i]), "ibv_query_pkey");
		table[i] = be16toh(table[i]);
	}
	return pkey_find(table, count, pkey);
}

enum readiness adapter_prepare(struct adapter *adapter, uint16_t pkey, struct ipoib_address *self)
{
	union ibv_gid gid;
	int index;

	must(ibv_query_port(adapter->context, PORT, &adapter->port), "ibv_query_port");
	must(ibv_query_gid(adapter->context, PORT, 0, &gid), "ibv_query_gid");
	self->qpn = adapter->qp->qp_num;
	memcpy(&self->gid, gid.raw, sizeof(self->gid));
	if (adapter->port.state != IBV_PORT_ACTIVE)
		return PORT_IS_INACTIVE;
	index = find_pkey(adapter, pkey);
	if (index < 0)
		return PORT_LACKS_PKEY;
	if (index != adapter->pkey_index)
		restart_qp(adapter, index);
	/* Administration goes by the default partition, of which every port is a member. */
	index = find_pkey(adapter, DEFAULT_PKEY);
	adapter->sa_pkey_index = index < 0 ? 0 : index;
	return PORT_IS_READY;
}

void adapter_set_qkey(struct adapter *adapter, uint32_t qkey)
{
	/* This fails in a QP that has just failed, and restart_qp() then sets it. */
	adapter->qkey = qkey;
	ibv_modify_qp(adapter->qp, &(struct ibv_qp_attr){ .qkey = qkey }, IBV_QP_QKEY);
}

bool adapter_take_events(struct adapter *adapter)
{
	struct ibv_async_event event;
	bool has_changed = adapter->has_failed;

	while (!ibv_get_async_event(adapter->context, &event)) {
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_DEVICE_FATAL)
			die("the adapter has failed");
		adapter->has_failed |= event.event_type == IBV_EVENT_QP_FATAL;
		has_changed = true;
	}
	if (adapter->has_failed)
		adapter->pkey_index = -1;
	adapter->has_failed = false;
	return has_changed;
}

/* Beyond the adapter's limit of groups, one is just not heard. The library gives the reason. */
void adapter_attach(struct adapter *adapter, const struct ipoib_route *group, bool is_attached)
{
	union ibv_gid gid;

	memcpy(gid.raw, &group->mgid, sizeof(gid));
	(is_attached ? ibv_attach_mcast : ibv_detach_mcast)(adapter->qp, &gid, group->lid);
}

static bool aim(struct adapter *adapter, struct send_slot *slot, const struct ipoib_route *route)
{
	struct ibv_ah_attr attr = {
		.grh = { .flow_label = route->flow_label,
			 .hop_limit = route->hop_limit,
			 .traffic_class = route->traffic_class },
		.dlid = route->lid,
		.sl = route->sl,
		.static_rate = route->rate,
		.is_global = !IN6_IS_ADDR_UNSPECIFIED(&route->mgid),
		.port_num = PORT,
	};

	if (slot->ah && slot->route.lid == route->lid && slot->route.sl == route->sl &&
	    slot->route.rate == route->rate && IN6_ARE_ADDR_EQUAL(&slot->route.mgid, &route->mgid))
		return true;
	if (slot->ah)
		ibv_destroy_ah(slot->ah);
	memcpy(attr.grh.dgid.raw, &route->mgid, GID_SIZE);
	*slot = (struct send_slot){ ibv_create_ah(adapter->pd, &attr), *route };
	return slot->ah;
}

bool adapter_send(struct adapter *adapter, const struct ipoib_route *route, uint16_t type,
		  const uint8_t *packet, size_t size)
{
	struct send_slot *slot = &adapter->slots[adapter->posted % SEND_SLOTS];
	uint64_t id = RECEIVE_SLOTS + adapter->posted % SEND_SLOTS;
	uint8_t *buffer = buffer_of(adapter, id);
	struct ibv_sge sge = { (uintptr_t)buffer, (uint32_t)(IPOIB_HEADER_SIZE + size),
			       adapter->mr->lkey };
	struct ibv_send_wr wr = {
		.wr_id = id, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND
	};
	struct ibv_send_wr *bad;

	if (!adapter_has_room(adapter) || sge.length > 128U << adapter->port.active_mtu ||
	    !aim(adapter, slot, route))
		return false;
	store_be32(buffer, (uint32_t)type << 16);
	memcpy(buffer + IPOIB_HEADER_SIZE, packet, size);
	wr.wr.ud.ah = slot->ah;
	wr.wr.ud.remote_qpn = route->qpn;
	wr.wr.ud.remote_qkey = adapter->qkey;
	if (ibv_post_send(adapter->qp, &wr, &bad))
		return false;
	adapter->posted++;
	return true;
}

bool adapter_poll(struct adapter *adapter, struct ipoib *ipoib, uint64_t now_ns)
{
	struct ibv_wc wcs[BATCH];
	int count = ibv_poll_cq(adapter->cq, BATCH, wcs);

	if (count < 0)
		die("the adapter has failed");
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->status) {
			adapter->has_failed = true;
		} else if (wc->wr_id >= RECEIVE_SLOTS) {
			adapter->completed++;
		} else {
			/* A group's sender hears itself, if it is a member. */
			if (wc->src_qp != adapter->qp->qp_num || wc->slid != adapter->port.lid)
				ipoib_receive(ipoib, wc->slid,
					      buffer_of(adapter, wc->wr_id) + GRH_SIZE,
					      wc->byte_len - GRH_SIZE, now_ns);
			post_receive(adapter, wc->wr_id);
		}
	}
	return count;
}

void adapter_arm(struct adapter *adapter)
{
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(adapter->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	must(ibv_req_notify_cq(adapter->cq, 0), "ibv_req_notify_cq");
}

/* One that cannot be sent is as good as lost, and the core asks again. */
void adapter_ask(struct adapter *adapter, const struct mad *request, uint64_t timeout_ns)
{
	memset(adapter->umad, 0, sizeof(struct ib_user_mad));
	memcpy(umad_get_mad(adapter->umad), request, MAD_SIZE);
	umad_set_addr(adapter->umad, adapter->port.sm_lid, GSI_QPN, adapter->port.sm_sl,
		      (int)GSI_QKEY);
	umad_set_pkey(adapter->umad, adapter->sa_pkey_index);
	umad_send(adapter->umad_port, adapter->umad_agent, adapter->umad, MAD_SIZE,
		  (int)(timeout_ns / NS_PER_MS), 0);
}

int adapter_answer_fd(const struct adapter *adapter)
{
	return umad_get_fd(adapter->umad_port);
}

/* A request that has timed out comes back too, with a status. */
bool adapter_take_answer(struct adapter *adapter, struct mad *answer)
{
	int size;

	do {
		size = MAD_SIZE;
		memset(umad_get_mad(adapter->umad), 0, MAD_SIZE);
		if (umad_recv(adapter->umad_port, adapter->umad, &size, 0) >= 0)
			continue;
		if (errno != EAGAIN)
			die("cannot hear from the subnet administrator: %s", strerror(errno));
		return false;
	} while (umad_status(adapter->umad));
	memcpy(answer, umad_get_mad(adapter->umad), MAD_SIZE);
	return true;
}
