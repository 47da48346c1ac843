/* The names of fabrics and hosts need no escaping: see name_is_valid(). */
#include <inttypes.h>
#include <stdio.h>

#include "cli/inspect/status/format.h"
#include "cli/inspect/status/print.h"

/* Fields may be added within a version, but none is removed or changed. */
#define JSON_VERSION 1

/* An array has an element on each line. */
struct array {
	size_t count;
};

static struct array open_array(const char *name)
{
	printf("  \"%s\": [", name);
	return (struct array){ 0 };
}

static void start_element(struct array *array)
{
	fputs(array->count++ ? ",\n    {" : "\n    {", stdout);
}

static void close_array(const struct array *array)
{
	puts(array->count ? "\n  ]," : "],");
}

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static void print_counters(const uint64_t counters[COUNTER_COUNT])
{
	for (int i = 0; i < NAMED_COUNTERS; i++)
		printf("%s\"%s\": %" PRIu64, i ? ", " : "\"counters\": {", counter_names[i],
		       counters[i]);
	putchar('}');
}

static void start_owned(struct array *array, const struct printout *printout,
			const struct process_snapshot *process)
{
	start_element(array);
	printf("\"pid\": %d, \"host\": \"%s\"", process->status->pid,
	       host_name(printout, process->status->host));
}

/* @number is a handle plus 1, as in a QP's entry. */
static void print_handle(const char *name, uint32_t number)
{
	if (number)
		printf(", \"%s\": %u", name, number - 1);
	else
		printf(", \"%s\": null", name);
}

static void print_hosts(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	struct array array = open_array("hosts");

	for (uint32_t i = 0; i < status->host_count; i++) {
		const struct host_status *host = &status->hosts[i];

		if (!shows_host(printout, i))
			continue;
		start_element(&array);
		printf("\"name\": \"%s\", \"lid\": %u, \"guid\": \"0x%016" PRIx64 "\", "
		       "\"gid\": \"%s\", \"address\": \"%s\", \"state\": \"%s\", "
		       "\"physical_state\": \"%s\", \"link_layer\": \"%s\", ",
		       host->spec.name, host->lid, host->guid, gid_text(host).bytes,
		       address_text(&host->spec.address).bytes, port_state_name(host->state),
		       physical_state_name(host->physical_state),
		       host->spec.is_ethernet ? "Ethernet" : "InfiniBand");
		print_counters(host->counters);
		putchar('}');
	}
	close_array(&array);
}

static void print_processes(const struct printout *printout)
{
	struct array array = open_array("processes");

	for_each_shown_process(process, printout) {
		start_owned(&array, printout, process);
		printf(", \"command\": \"%s\", \"stopped\": %s, ",
		       command_text(process->status).bytes, truth(process->detail.is_stopped));
		print_counters(process->status->counters);
		putchar('}');
	}
	close_array(&array);
}

static void print_peer(const struct printout *printout, const struct qp_status *qp)
{
	struct peer peer = snapshot_peer(printout->snapshot, qp);

	if (!qp_is_connected(qp)) {
		fputs(", \"peer\": null", stdout);
		return;
	}
	printf(", \"peer\": {\"qpn\": %u, \"lid\": %u", qp->peer_qpn, qp->peer_lid);
	if (qp->is_remote)
		printf(", \"address\": \"%s\"", address_text(&qp->peer_gid).bytes);
	if (peer.process)
		printf(", \"pid\": %d, \"host\": \"%s\"", peer.process->status->pid,
		       host_name(printout, peer.process->status->host));
	putchar('}');
}

static void print_qp(const struct printout *printout, const struct process_snapshot *process,
		     const struct qp_status *qp)
{
	const struct receive_status *receives = snapshot_receives(process, qp);

	printf(", \"qpn\": %u, \"type\": \"%s\", \"state\": \"%s\"", qp->number,
	       qp_type_name(qp->type), qp_state_name(qp->state));
	if (qp->failure)
		printf(", \"failure\": \"%s\"", wc_status_name(qp->failure));
	print_peer(printout, qp);
	printf(", \"send\": {\"depth\": %u, \"outstanding\": %u, \"unsignaled\": %u",
	       qp->send_depth, qp_outstanding(qp), qp_unsignaled(qp));
	print_handle("cq", qp->send_cq);
	printf("}, \"receive\": {\"depth\": %u, \"posted\": %u", receives ? receives->depth : 0,
	       receives_posted(receives));
	print_handle("cq", qp->recv_cq);
	print_handle("srq", qp->srq);
	fputs("}}", stdout);
}

static void print_qps(const struct printout *printout)
{
	struct array array = open_array("qps");

	for_each_shown_process(process, printout) {
		for (uint32_t i = 0; i < process->extent.qps; i++) {
			if (!process->qps[i].number)
				continue;
			start_owned(&array, printout, process);
			print_qp(printout, process, &process->qps[i]);
		}
	}
	close_array(&array);
}

static void print_cqs(const struct printout *printout)
{
	struct array array = open_array("cqs");

	for_each_shown_process(process, printout) {
		for (uint32_t i = 0; i < process->extent.cqs; i++) {
			const struct cq_status *cq = &process->cqs[i];

			if (!cq->depth)
				continue;
			start_owned(&array, printout, process);
			printf(", \"handle\": %u, \"depth\": %u, \"completions\": %u, "
			       "\"channel\": %s, \"armed\": %s, \"events\": %u, \"overrun\": %s}",
			       i, cq->depth, cq->count, truth(cq->has_channel), truth(cq->is_armed),
			       cq_events(cq), truth(cq->has_overrun));
		}
	}
	close_array(&array);
}

static void print_srqs(const struct printout *printout)
{
	struct array array = open_array("srqs");

	for_each_shown_process(process, printout) {
		for (uint32_t i = 0; i < process->extent.srqs; i++) {
			const struct receive_status *receives = &process->srqs[i].receives;

			if (!receives->depth)
				continue;
			start_owned(&array, printout, process);
			printf(", \"handle\": %u, \"depth\": %u, \"posted\": %u}", i,
			       receives->depth, receives_posted(receives));
		}
	}
	close_array(&array);
}

static void print_listeners(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	struct array array = open_array("listeners");

	for (uint32_t i = 0; i < status->listener_count; i++) {
		const struct listener_status *listener = &status->listeners[i];

		if (!shows_process(printout, listener->host, listener->pid))
			continue;
		start_element(&array);
		printf("\"pid\": %d, \"host\": \"%s\", \"space\": \"%s\", \"address\": \"%s\", "
		       "\"port\": %u, \"service_id\": \"0x%016" PRIx64 "\", "
		       "\"service_mask\": \"0x%016" PRIx64 "\", \"backlog\": %u, \"waiting\": %u}",
		       listener->pid, host_name(printout, listener->host),
		       port_space_name(listener), listener_address_text(listener).bytes,
		       listener->port, listener->service_id, listener->service_mask,
		       listener->backlog, listener->waiting);
	}
	close_array(&array);
}

static void print_ipoib(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	struct array array = open_array("ipoib");

	for (uint32_t i = 0; i < status->ipoib_count; i++) {
		const struct ipoib_status *entry = &status->ipoib[i];

		if (!shows_process(printout, entry->host, entry->pid))
			continue;
		start_element(&array);
		printf("\"pid\": %d, \"host\": \"%s\", \"address\": \"%s\", \"prefix\": %u, "
		       "\"pkey\": %u}",
		       entry->pid, host_name(printout, entry->host),
		       address_text(&entry->address).bytes, entry->prefix, entry->pkey);
	}
	close_array(&array);
}

static void print_problems(const struct printout *printout)
{
	struct array array = open_array("problems");

	for (size_t i = 0; i < printout->diagnosis.count; i++) {
		const struct problem *problem = &printout->diagnosis.problems[i];

		start_owned(&array, printout, problem->process);
		if (problem->qpn)
			printf(", \"qpn\": %u", problem->qpn);
		printf(", \"id\": \"%s\", \"count\": %u, \"text\": \"%s\"}",
		       problem_id(problem->kind), problem->count, problem->text);
	}
	close_array(&array);
}

void print_json(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	uint64_t totals[COUNTER_COUNT];

	printf("{\n  \"version\": %d,\n  \"fabric\": \"%s\",\n  \"running\": %s,\n"
	       "  \"agent_pid\": %d,\n",
	       JSON_VERSION, printout->fabric, truth(status->agent_pid), status->agent_pid);
	print_hosts(printout);
	print_processes(printout);
	print_qps(printout);
	print_cqs(printout);
	print_srqs(printout);
	print_listeners(printout);
	print_ipoib(printout);
	print_problems(printout);
	sum_counters(status, totals);
	fputs("  ", stdout);
	print_counters(totals);
	puts("\n}");
}
