/* `verbena status --json`. docs/status.md describes the fields. */
#include "cli/json.h"

#include <inttypes.h>

#include "cli/inspect/status/format.h"
#include "cli/inspect/status/print.h"

/* Fields may be added within a version, but none is removed or changed. */
#define JSON_VERSION 1

/* Jansson's integers are signed. */
static json_t *number(uint64_t value)
{
	return json_integer((json_int_t)min_u64(value, INT64_MAX));
}

static json_t *hex(uint64_t value)
{
	return json_sprintf("0x%016" PRIx64, value);
}

/* A QP's entry has a handle plus 1, or 0. */
static json_t *handle(uint32_t value)
{
	return value ? number(value - 1) : json_null();
}

static json_t *counters(const uint64_t values[COUNTER_COUNT])
{
	json_t *object = json_object();

	for (int i = 0; i < NAMED_COUNTERS; i++)
		object =
			json_joined(object, json_pack("{so}", counter_names[i], number(values[i])));
	return object;
}

static json_t *owner(const struct printout *printout, int32_t pid, uint32_t host)
{
	return json_pack("{si ss}", "pid", pid, "host", host_name(printout, host));
}

static json_t *owned(const struct printout *printout, const struct process_snapshot *process,
		     json_t *members)
{
	return json_joined(owner(printout, process->status->pid, process->status->host), members);
}

/* clang-format off */

static json_t *place_members(const struct host_status *port)
{
	return json_pack("{ss si}",
		"device", port->spec.device,
		"port", rail_port_num(port->spec.rail));
}

static json_t *port_members(const struct host_status *host, const uint64_t values[COUNTER_COUNT])
{
	return json_pack("{so so ss ss ss ss ss so}",
		"lid", number(host->lid),
		"guid", hex(host->guid),
		"gid", gid_text(host).bytes,
		"address", address_text(&host->spec.address).bytes,
		"state", port_state_name(host->state),
		"physical_state", physical_state_name(host->physical_state),
		"link_layer", host->spec.is_ethernet ? "Ethernet" : "InfiniBand",
		"counters", counters(values));
}

static json_t *process_members(const struct process_snapshot *process)
{
	return json_pack("{ss sb so}",
		"command", command_text(process->status).bytes,
		"stopped", process->detail.is_stopped,
		"counters", counters(process->status->counters));
}

static json_t *qp_members(const struct process_snapshot *process, const struct qp_status *qp,
			  json_t *peer)
{
	const struct receive_status *receives = snapshot_receives(process, qp);

	return json_pack("{so ss ss ss* so s{so so so so} s{so so so so}}",
		"qpn", number(qp->number),
		"type", qp_type_name(qp->type),
		"state", qp_state_name(qp->state),
		"failure", qp->failure ? wc_status_name(qp->failure) : NULL,
		"peer", peer,
		"send",
			"depth", number(qp->send_depth),
			"outstanding", number(qp_outstanding(qp)),
			"unsignaled", number(qp_unsignaled(qp)),
			"cq", handle(qp->send_cq),
		"receive",
			"depth", number(receives ? receives->depth : 0),
			"posted", number(receives_posted(receives)),
			"cq", handle(qp->recv_cq),
			"srq", handle(qp->srq));
}

static json_t *cq_members(const struct cq_status *cq, uint32_t index)
{
	return json_pack("{so so so sb sb so sb}",
		"handle", number(index),
		"depth", number(cq->depth),
		"completions", number(cq->count),
		"channel", cq->has_channel,
		"armed", cq->is_armed,
		"events", number(cq_events(cq)),
		"overrun", cq->has_overrun);
}

static json_t *srq_members(const struct receive_status *receives, uint32_t index)
{
	return json_pack("{so so so}",
		"handle", number(index),
		"depth", number(receives->depth),
		"posted", number(receives_posted(receives)));
}

static json_t *listener_members(const struct listener_status *listener)
{
	return json_pack("{ss ss so so so so so}",
		"space", port_space_name(listener),
		"address", listener_address_text(listener).bytes,
		"port", number(listener->port),
		"service_id", hex(listener->service_id),
		"service_mask", hex(listener->service_mask),
		"backlog", number(listener->backlog),
		"waiting", number(listener->waiting));
}

static json_t *ipoib_members(const struct ipoib_status *entry)
{
	return json_pack("{ss so so}",
		"address", address_text(&entry->address).bytes,
		"prefix", number(entry->prefix),
		"pkey", number(entry->pkey));
}

static json_t *problem_members(const struct problem *problem)
{
	json_t *qp = problem->qpn ? json_pack("{so}", "qpn", number(problem->qpn)) : json_object();

	return json_joined(qp, json_pack("{ss so ss}",
		"id", problem_id(problem->kind),
		"count", number(problem->count),
		"text", problem->text));
}

/* clang-format on */

static json_t *peer_of(const struct printout *printout, const struct qp_status *qp)
{
	struct peer peer = snapshot_peer(printout->snapshot, qp);
	json_t *object;

	if (!qp_is_connected(qp))
		return json_null();
	object = json_pack("{so so ss*}", "qpn", number(qp->peer_qpn), "lid", number(qp->peer_lid),
			   "address", qp->is_remote ? address_text(&qp->peer_gid).bytes : NULL);
	return peer.process ? json_joined(object, owned(printout, peer.process, json_object())) :
			      object;
}

/* Those of its first port, but with the counters of all. */
static json_t *host_members(const struct fabric_status *status, uint32_t first)
{
	const struct host_status *host = &status->hosts[first];
	uint64_t totals[COUNTER_COUNT] = { 0 };
	json_t *ports = json_array();

	for (const struct host_status *port = host; port < status->hosts + status->host_count;
	     port++) {
		if (port->first != first)
			continue;
		ports = json_appended(ports, json_joined(place_members(port),
							 port_members(port, port->counters)));
		for (int i = 0; i < COUNTER_COUNT; i++)
			totals[i] += port->counters[i];
	}
	return json_joined(
		json_joined(json_pack("{ss}", "name", host->spec.name), port_members(host, totals)),
		json_pack("{so}", "ports", ports));
}

static json_t *hosts(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	json_t *array = json_array();

	for (uint32_t i = 0; i < status->host_count; i++) {
		if (shows_host(printout, i) && !status->hosts[i].spec.rail)
			array = json_appended(array, host_members(status, i));
	}
	return array;
}

static json_t *processes(const struct printout *printout)
{
	json_t *array = json_array();

	for_each_shown_process(process, printout)
		array = json_appended(array, owned(printout, process, process_members(process)));
	return array;
}

static json_t *qps(const struct printout *printout)
{
	json_t *array = json_array();

	for_each_shown_process(process, printout) {
		for (uint32_t i = 0; i < process->extent.qps; i++) {
			const struct qp_status *qp = &process->qps[i];
			json_t *members;

			if (!qp->number)
				continue;
			members = json_joined(qp_members(process, qp, peer_of(printout, qp)),
					      place_members(snapshot_port(printout->snapshot,
									  process, qp->rail)));
			array = json_appended(array, owned(printout, process, members));
		}
	}
	return array;
}

static json_t *cqs(const struct printout *printout)
{
	json_t *array = json_array();

	for_each_shown_process(process, printout) {
		for (uint32_t i = 0; i < process->extent.cqs; i++) {
			const struct cq_status *cq = &process->cqs[i];

			if (cq->depth)
				array = json_appended(array,
						      owned(printout, process, cq_members(cq, i)));
		}
	}
	return array;
}

static json_t *srqs(const struct printout *printout)
{
	json_t *array = json_array();

	for_each_shown_process(process, printout) {
		for (uint32_t i = 0; i < process->extent.srqs; i++) {
			const struct receive_status *srq = &process->srqs[i].receives;

			if (srq->depth)
				array = json_appended(
					array, owned(printout, process, srq_members(srq, i)));
		}
	}
	return array;
}

static json_t *listeners(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	json_t *array = json_array();

	for (uint32_t i = 0; i < status->listener_count; i++) {
		const struct listener_status *entry = &status->listeners[i];

		if (shows_process(printout, entry->host, entry->pid))
			array = json_appended(array,
					      json_joined(owner(printout, entry->pid, entry->host),
							  listener_members(entry)));
	}
	return array;
}

static json_t *ipoib(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	json_t *array = json_array();

	for (uint32_t i = 0; i < status->ipoib_count; i++) {
		const struct ipoib_status *entry = &status->ipoib[i];

		if (shows_process(printout, entry->host, entry->pid))
			array = json_appended(array,
					      json_joined(owner(printout, entry->pid, entry->host),
							  ipoib_members(entry)));
	}
	return array;
}

static json_t *problems(const struct printout *printout)
{
	json_t *array = json_array();

	for (size_t i = 0; i < printout->diagnosis.count; i++) {
		const struct problem *problem = &printout->diagnosis.problems[i];

		array = json_appended(array,
				      owned(printout, problem->process, problem_members(problem)));
	}
	return array;
}

bool print_json(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	uint64_t totals[COUNTER_COUNT];

	sum_counters(status, totals);
	/* clang-format off */
	return json_print(json_pack("{si ss sb si so so so so so so so so so}",
		"version", JSON_VERSION,
		"fabric", printout->fabric,
		"running", status->agent_pid != 0,
		"agent_pid", status->agent_pid,
		"hosts", hosts(printout),
		"processes", processes(printout),
		"qps", qps(printout),
		"cqs", cqs(printout),
		"srqs", srqs(printout),
		"listeners", listeners(printout),
		"ipoib", ipoib(printout),
		"problems", problems(printout),
		"counters", counters(totals)), JSON_INDENT(2));
	/* clang-format on */
}
