#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/inspect/status/format.h"
#include "cli/inspect/status/print.h"

/* A process with more QPs than this has a row for each set that is alike. */
#define MAX_UNFOLDED_QPS 8
/* What the list of QPs, of CQs or of problems shows without --all. */
#define MAX_ROWS 40

struct table {
	const struct printout *printout;
	int host_width;
	size_t rows; /* With those that were left out. */
};

/* Prints the headings before the first row. Returns false if this row is to be left out. */
static bool start_row(struct table *table, const char *headings, uint32_t host)
{
	if (!table->rows++)
		printf("\n%-*s  %s\n", table->host_width, "HOST", headings);
	if (table->rows > MAX_ROWS && !table->printout->shows_all)
		return false;
	printf("%-*s  ", table->host_width, host_name(table->printout, host));
	return true;
}

static void end_table(const struct table *table)
{
	if (table->rows > MAX_ROWS && !table->printout->shows_all)
		printf("... and %zu more rows: use --all, --host or --pid\n",
		       table->rows - MAX_ROWS);
}

static void print_hosts(struct table table)
{
	const struct fabric_status *status = table.printout->snapshot->status;
	bool names_ports = count_hosts(status) < status->host_count;
	const char *headings =
		names_ports ? "  LID  GUID                ADDRESS          PORT    DEVICE" :
			      "  LID  GUID                ADDRESS          PORT";

	for (uint32_t i = 0; i < status->host_count; i++) {
		const struct host_status *host = &status->hosts[i];

		if (shows_host(table.printout, i) && start_row(&table, headings, i))
			printf("%5u  0x%016" PRIx64 "  %-15s  %-*s%s\n", host->lid, host->guid,
			       address_text(&host->spec.address).bytes, names_ports ? 8 : 0,
			       port_state_name(host->state),
			       names_ports ? port_text(host).bytes : "");
	}
	end_table(&table);
}

static void print_processes(struct table table)
{
	static const char headings[] =
		"    PID  COMMAND              BYTES_SENT  BYTES_RECEIVED    DIRECT_BYTES";

	for_each_shown_process(process, table.printout) {
		const struct process_status *status = process->status;

		if (start_row(&table, headings, status->host))
			printf("%7d  %-15s  %14" PRIu64 "  %14" PRIu64 "  %14" PRIu64 "%s\n",
			       status->pid, command_text(status).bytes,
			       status->counters[COUNTER_BYTES_SENT],
			       status->counters[COUNTER_BYTES_RECEIVED],
			       status->counters[COUNTER_DIRECT_BYTES],
			       process->detail.is_stopped ? "  stopped" : "");
	}
	end_table(&table);
}

/* A QP, or several with the same type, state and peer process. */
struct qp_row {
	uint64_t likeness;
	const struct qp_status *first;
	uint32_t count;
	uint64_t outstanding, send_depth, posted, receive_depth;
};

static struct qp_row make_row(const struct snapshot *snapshot,
			      const struct process_snapshot *process, const struct qp_status *qp)
{
	const struct receive_status *receives = snapshot_receives(process, qp);
	struct peer peer = snapshot_peer(snapshot, qp);
	uint64_t whom = peer.process ? peer.process->status->id : 0;

	if (qp->is_remote)
		whom = qp->peer_gid.s6_addr32[3];
	return (struct qp_row){
		.likeness = whom << 32 | (uint64_t)qp->srq << 16 | (qp->type & 0x7f) << 9 |
			    !!qp->is_remote << 8 | qp->state,
		.first = qp,
		.count = 1,
		.outstanding = qp_outstanding(qp),
		.send_depth = qp->send_depth,
		.posted = receives_posted(receives),
		.receive_depth = receives ? receives->depth : 0,
	};
}

static int compare_rows(const void *left, const void *right)
{
	const struct qp_row *a = left, *b = right;

	if (a->likeness != b->likeness)
		return a->likeness < b->likeness ? -1 : 1;
	return (a->first > b->first) - (a->first < b->first);
}

/* Returns how many rows are left. */
static size_t fold(struct qp_row *rows, size_t count)
{
	struct qp_row *sum = rows;

	qsort(rows, count, sizeof(*rows), compare_rows);
	for (const struct qp_row *row = rows + 1; row < rows + count; row++) {
		if (row->likeness != sum->likeness) {
			*++sum = *row;
			continue;
		}
		sum->count++;
		sum->outstanding += row->outstanding;
		sum->send_depth += row->send_depth;
		if (!row->first->srq) {
			sum->posted += row->posted;
			sum->receive_depth += row->receive_depth;
		}
	}
	return (size_t)(sum - rows) + 1;
}

static struct text fraction_text(uint64_t used, uint64_t depth, const char *suffix)
{
	struct text text = { "-" };

	if (depth)
		snprintf(text.bytes, sizeof(text.bytes), "%" PRIu64 "/%" PRIu64 "%s", used, depth,
			 suffix);
	return text;
}

static void print_peer(const struct snapshot *snapshot, const struct qp_row *row)
{
	const struct qp_status *qp = row->first;
	struct peer peer = snapshot_peer(snapshot, qp);

	if (!qp_is_connected(qp)) {
		puts("-");
		return;
	}
	printf("0x%x%s ", qp->peer_qpn, row->count > 1 ? "..." : "");
	if (qp->is_remote)
		printf("at %s\n", address_text(&qp->peer_gid).bytes);
	else if (peer.process)
		printf("of %s\n", peer.process->label);
	else
		printf("at LID %u%s\n", qp->peer_lid, peer.has_owner ? "" : ", gone");
}

static void print_qp_row(struct table *table, const struct process_status *process,
			 const struct qp_row *row)
{
	static const char headings[] =
		"    PID  QP              TYPE      STATE  SENDING      RECEIVES     PEER";
	const struct qp_status *qp = row->first;
	struct text name;

	if (!start_row(table, headings, process->host))
		return;
	if (row->count > 1)
		snprintf(name.bytes, sizeof(name.bytes), "0x%x +%u", qp->number, row->count - 1);
	else
		snprintf(name.bytes, sizeof(name.bytes), "0x%x", qp->number);
	printf("%7d  %-14s  %-8s  %-5s  %-11s  %-11s  ", process->pid, name.bytes,
	       qp_type_name(qp->type), qp_state_name(qp->state),
	       fraction_text(row->outstanding, row->send_depth, "").bytes,
	       fraction_text(row->posted, row->receive_depth, qp->srq ? " SRQ" : "").bytes);
	print_peer(table->printout->snapshot, row);
}

static bool print_qps_of(struct table *table, const struct process_snapshot *process)
{
	struct qp_row *rows = calloc(process->extent.qps + 1, sizeof(*rows));
	size_t count = 0;

	if (!rows)
		return false;
	for (uint32_t i = 0; i < process->extent.qps; i++) {
		if (process->qps[i].number)
			rows[count++] =
				make_row(table->printout->snapshot, process, &process->qps[i]);
	}
	if (count > MAX_UNFOLDED_QPS && !table->printout->shows_all)
		count = fold(rows, count);
	for (size_t i = 0; i < count; i++)
		print_qp_row(table, process->status, &rows[i]);
	free(rows);
	return true;
}

static bool print_qps(struct table table)
{
	for_each_shown_process(process, table.printout) {
		if (!print_qps_of(&table, process))
			return false;
	}
	end_table(&table);
	return true;
}

static const char *arming_text(const struct cq_status *cq)
{
	if (!cq->has_channel)
		return "-";
	if (!cq->is_armed)
		return "no";
	return cq->is_solicited_only ? "solicited" : "yes";
}

/* Without --all, only those that hold something. */
static void print_cqs(struct table table)
{
	static const char headings[] = "    PID      CQ  COMPLETIONS  ARMED      EVENTS";

	for_each_shown_process(process, table.printout) {
		for (uint32_t i = 0; i < process->extent.cqs; i++) {
			const struct cq_status *cq = &process->cqs[i];

			if (cq->depth &&
			    (cq->count || cq_events(cq) || table.printout->shows_all) &&
			    start_row(&table, headings, process->status->host))
				printf("%7d  %6u  %-11s  %-9s  %6u\n", process->status->pid, i,
				       fraction_text(cq->count, cq->depth, "").bytes,
				       arming_text(cq), cq_events(cq));
		}
	}
	end_table(&table);
}

static void print_listeners(struct table table)
{
	static const char headings[] = "    PID  SPACE  LISTENS_ON          PORT  WAITING";
	const struct fabric_status *status = table.printout->snapshot->status;

	for (uint32_t i = 0; i < status->listener_count; i++) {
		const struct listener_status *listener = &status->listeners[i];

		if (shows_process(table.printout, listener->host, listener->pid) &&
		    start_row(&table, headings, listener->host))
			printf("%7d  %-5s  %-15s  %7" PRIu64 "  %7u\n", listener->pid,
			       port_space_name(listener), listener_address_text(listener).bytes,
			       listener->family ? listener->port : listener->service_id,
			       listener->waiting);
	}
	end_table(&table);
}

static void print_ipoib(struct table table)
{
	const struct fabric_status *status = table.printout->snapshot->status;

	for (uint32_t i = 0; i < status->ipoib_count; i++) {
		const struct ipoib_status *entry = &status->ipoib[i];

		if (shows_process(table.printout, entry->host, entry->pid) &&
		    start_row(&table, "    PID  PKEY    IPOIB_ADDRESS", entry->host))
			printf("%7d  0x%04x  %s/%u\n", entry->pid, entry->pkey,
			       address_text(&entry->address).bytes, entry->prefix);
	}
	end_table(&table);
}

static void print_counters(const struct fabric_status *status)
{
	uint64_t totals[COUNTER_COUNT];

	sum_counters(status, totals);
	printf("\n%-20s  %14s\n", "COUNTER", "TOTAL");
	for (int i = 0; i < NAMED_COUNTERS; i++)
		printf("%-20s  %14" PRIu64 "\n", counter_names[i], totals[i]);
}

/* They come last, and so are what stays on the screen. */
static void print_problems(struct table table)
{
	const struct diagnosis *diagnosis = &table.printout->diagnosis;

	puts(diagnosis->count ? "\nWhat is not moving, and why:" :
				"\nNothing is held up in the fabric.");
	table.rows = diagnosis->count;
	for (size_t i = 0; i < table.rows && (i < MAX_ROWS || table.printout->shows_all); i++) {
		const struct problem *problem = &diagnosis->problems[i];

		printf("  %s: %s", problem->process->label, problem->text);
		if (problem->count > 1)
			printf(" (and %u more like it)", problem->count - 1);
		printf(" [%s]\n", problem_id(problem->kind));
	}
	end_table(&table);
}

bool print_tables(const struct printout *printout)
{
	const struct fabric_status *status = printout->snapshot->status;
	const struct table table = { printout, host_name_width(status), 0 };

	if (!status->agent_pid) {
		printf("Fabric '%s' is not running. The first program to use it starts it.\n",
		       printout->fabric);
		return true;
	}
	printf("Fabric '%s' is running, with agent %d.\n", printout->fabric, status->agent_pid);
	print_hosts(table);
	print_processes(table);
	if (!print_qps(table))
		return false;
	print_cqs(table);
	print_listeners(table);
	print_ipoib(table);
	print_counters(status);
	if (status->process_count)
		print_problems(table);
	return true;
}
