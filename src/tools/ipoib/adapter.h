/*
 * The adapter's side of the interface: a UD QP, and the way to the subnet administrator. What
 * cannot be recovered from ends the program.
 */
#pragma once

#include <infiniband/verbs.h>

#include "ipoib/ipoib.h"

#define SEND_SLOTS 256
#define RECEIVE_SLOTS 1024

/* A handle must outlast the requests that use it, so each slot of the send queue has its own. */
struct send_slot {
	struct ibv_ah *ah;
	struct ipoib_route route;
};

struct adapter {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	uint8_t *buffers;
	uint32_t qkey;
	int pkey_index; /* With which the QP works, or -1. */
	bool has_failed; /* The QP has, and adapter_take_events() will say so. */
	struct ibv_port_attr port;

	struct send_slot slots[SEND_SLOTS];
	uint32_t posted;
	uint32_t completed;

	int umad_port;
	int umad_agent;
	int sa_pkey_index;
	void *umad;
};

enum readiness {
	PORT_IS_READY,
	PORT_IS_INACTIVE,
	PORT_LACKS_PKEY,
};

void adapter_open(struct adapter *adapter);
void adapter_close(struct adapter *adapter);

/* Looks at the port anew, and if it can be used, has the QP work in the partition of @pkey. */
enum readiness adapter_prepare(struct adapter *adapter, uint16_t pkey, struct ipoib_address *self);
void adapter_set_qkey(struct adapter *adapter, uint32_t qkey);
/* Takes the waiting async events. Returns whether one calls for adapter_prepare(). */
bool adapter_take_events(struct adapter *adapter);

void adapter_attach(struct adapter *adapter, const struct ipoib_route *group, bool is_attached);

static inline bool adapter_has_room(const struct adapter *adapter)
{
	return adapter->posted - adapter->completed < SEND_SLOTS;
}

/* Returns false if the packet is lost. */
bool adapter_send(struct adapter *adapter, const struct ipoib_route *route, uint16_t type,
		  const uint8_t *packet, size_t size);

/* Passes some of the datagrams that have come to the core. Returns whether there may be more. */
bool adapter_poll(struct adapter *adapter, struct ipoib *ipoib, uint64_t now_ns);
/* Makes the channel's descriptor readable at the next completion. Poll once more afterwards. */
void adapter_arm(struct adapter *adapter);

void adapter_ask(struct adapter *adapter, const struct mad *request, uint64_t timeout_ns);
int adapter_answer_fd(const struct adapter *adapter);
/* Returns false if no answer is waiting. */
bool adapter_take_answer(struct adapter *adapter, struct mad *answer);
