/* How a proxy tells its target of an event. */
#include "device/queues/xrc.h"

void xrc_report(struct qp *proxy, enum ibv_event_type event)
{
	if (!proxy->numbered.number)
		return;
	proxy->owed_events |= 1U << event;
	xrc_send_reports(proxy);
}

/* A report stays within the adapter, and so meets neither faults nor the capture. */
void xrc_send_reports(struct qp *proxy)
{
	struct link *link = &qp_rings(proxy)->link;
	const struct ibv_ah_attr own = { .dlid = directory_lid(proxy->engine->session.directory,
							       qp_flow(proxy)->host) };

	/* IBV_EVENT_QP_FATAL, after which the target takes no other, has the lowest number. */
	while (proxy->owed_events) {
		uint32_t event = 31 - (uint32_t)__builtin_clz(proxy->owed_events);
		struct departure out = { .packet = { .opcode = OPCODE_REPORT,
						     .dest_qpn = proxy->numbered.number,
						     .dlid = own.dlid,
						     .immediate = event },
					 .address = &own };

		if (!link->ops->reserve(link, qp_flow(proxy), &out))
			return;
		link->ops->commit(link, qp_flow(proxy), &out);
		proxy->owed_events &= ~(1U << event);
	}
}
