#include "cli/inspect/top/frame.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cli/inspect/status/format.h"

#define LINE_SIZE 256
/* The title, and two tables' gaps and headings. The screen's last line stays empty. */
#define FIXED_ROWS 6

enum column {
	COLUMN_BYTES_SENT,
	COLUMN_BYTES_RECEIVED,
	COLUMN_PACKETS_SENT,
	COLUMN_PACKETS_RECEIVED,
	/* The rest are totals, since one of these matters long after its second has passed. */
	COLUMN_RETRANSMISSIONS,
	COLUMN_RNR_NAKS,
	COLUMN_DROPS,
	COLUMN_ERRORS,
	COLUMN_COUNT,
};

#define HEADINGS " TX_B/s  RX_B/s  TX_P/s  RX_P/s  RETR   RNR  DROP   ERR"

struct row {
	const struct host_status *host;
	const struct process_status *process; /* NULL in a host's row. */
	double values[COLUMN_COUNT];
};

struct frame {
	const struct screen_size *screen;
	const struct fabric_status *before;
	const struct fabric_status *now;
	double seconds;
	int host_width;
};

PRINTF_LIKE(2, 3) static void put_line(const struct frame *frame, const char *format, ...)
{
	char line[LINE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (frame->screen)
		printf("\033[2K%.*s\n", (int)frame->screen->columns, line);
	else
		puts(line);
}

/* In five characters at most, with a decimal prefix. */
static struct text amount_text(double value)
{
	static const char prefixes[] = "kMGTPEZYRQ";
	struct text text;
	int scale = -1;

	for (; value >= 999.5 && prefixes[scale + 1]; scale++)
		value /= 1000;
	if (scale < 0)
		snprintf(text.bytes, sizeof(text.bytes), "%.0f", value);
	else
		snprintf(text.bytes, sizeof(text.bytes), "%.*f%c",
			 (value < 9.995) + (value < 99.95), value, prefixes[scale]);
	return text;
}

static double rate(const struct frame *frame, uint64_t before, uint64_t now)
{
	return (double)(now - min_u64(now, before)) / frame->seconds;
}

static void fill_totals(struct row *row, const uint64_t counters[COUNTER_COUNT])
{
	row->values[COLUMN_RETRANSMISSIONS] = (double)counters[COUNTER_RETRANSMISSIONS];
	row->values[COLUMN_RNR_NAKS] = (double)counters[COUNTER_RNR_NAKS];
	row->values[COLUMN_DROPS] = (double)counters[COUNTER_SEND_DROPS] +
				    (double)counters[COUNTER_RECEIVE_DROPS] +
				    (double)counters[COUNTER_QKEY_VIOLATIONS];
	row->values[COLUMN_ERRORS] = (double)counters[COUNTER_FAILED_COMPLETIONS];
}

static void fill_rates(const struct frame *frame, struct row *row, const struct traffic *before,
		       const struct traffic *now)
{
	row->values[COLUMN_BYTES_SENT] = rate(frame, before->bytes_sent, now->bytes_sent);
	row->values[COLUMN_BYTES_RECEIVED] =
		rate(frame, before->bytes_received, now->bytes_received);
	row->values[COLUMN_PACKETS_SENT] = rate(frame, before->packets_sent, now->packets_sent);
	row->values[COLUMN_PACKETS_RECEIVED] =
		rate(frame, before->packets_received, now->packets_received);
}

static const struct traffic *earlier_traffic(const struct frame *frame, uint32_t id)
{
	static const struct traffic none;

	for (uint32_t i = 0; frame->before && i < frame->before->process_count; i++) {
		if (frame->before->processes[i].id == id)
			return &frame->before->processes[i].traffic;
	}
	return &none;
}

static struct row process_row(const struct frame *frame, uint32_t index)
{
	const struct process_status *process = &frame->now->processes[index];
	struct row row = { &frame->now->hosts[process->host], process, { 0 } };

	fill_rates(frame, &row, earlier_traffic(frame, process->id), &process->traffic);
	fill_totals(&row, process->counters);
	return row;
}

/* A host keeps its index, and the entries of those that have yet to come are zeroes. */
static struct row host_row(const struct frame *frame, uint32_t index)
{
	struct row row = { &frame->now->hosts[index], NULL, { 0 } };

	fill_rates(frame, &row,
		   frame->before ? &frame->before->hosts[index].traffic : &(struct traffic){ 0 },
		   &row.host->traffic);
	fill_totals(&row, row.host->counters);
	return row;
}

static double load_of(const struct row *row)
{
	return row->values[COLUMN_BYTES_SENT] + row->values[COLUMN_BYTES_RECEIVED];
}

static int compare_rows(const void *left, const void *right)
{
	const struct row *a = left, *b = right;

	if (load_of(a) > load_of(b) || load_of(a) < load_of(b))
		return load_of(a) > load_of(b) ? -1 : 1;
	if (a->host != b->host)
		return a->host < b->host ? -1 : 1;
	return (a->process > b->process) - (a->process < b->process);
}

static void put_row(const struct frame *frame, const struct row *row)
{
	char values[LINE_SIZE];
	int used = 0;

	for (int i = 0; i < COLUMN_COUNT; i++)
		used += snprintf(values + used, sizeof(values) - (size_t)used, " %*.7s",
				 i < COLUMN_RETRANSMISSIONS ? 7 : 5,
				 amount_text(row->values[i]).bytes);
	if (row->process)
		put_line(frame, "%-*s %7d%s  %s", frame->host_width, row->host->spec.name,
			 row->process->pid, values, command_text(row->process).bytes);
	else if (count_hosts(frame->now) < frame->now->host_count)
		put_line(frame, "%-*s %7s%s  %s", frame->host_width, row->host->spec.name,
			 port_state_name(row->host->state), values, port_text(row->host).bytes);
	else
		put_line(frame, "%-*s %7s%s", frame->host_width, row->host->spec.name,
			 port_state_name(row->host->state), values);
}

static void put_table(const struct frame *frame, bool of_hosts, uint32_t limit)
{
	static struct row rows[MAX_PROCESSES];
	uint32_t count = of_hosts ? frame->now->host_count : frame->now->process_count;

	for (uint32_t i = 0; i < count; i++)
		rows[i] = of_hosts ? host_row(frame, i) : process_row(frame, i);
	qsort(rows, count, sizeof(*rows), compare_rows);
	put_line(frame, "%s", "");
	put_line(frame, "%-*s %7s " HEADINGS "%s", frame->host_width, "HOST",
		 of_hosts ? "PORT" : "PID", of_hosts ? "" : "  COMMAND");
	for (uint32_t i = 0; i < min_u32(count, limit); i++)
		put_row(frame, &rows[i]);
}

void frame_print(const char *fabric, const struct sample *before, const struct sample *now,
		 const struct screen_size *screen)
{
	const struct fabric_status *status = now->status;
	const struct frame frame = {
		.screen = screen,
		.before = before->status->agent_pid == status->agent_pid ? before->status : NULL,
		.now = status,
		.seconds = (double)max_u64(now->time_ns - before->time_ns, 1) / NS_PER_S,
		.host_width = host_name_width(status),
	};
	uint32_t room = screen ? max_u32(screen->rows, FIXED_ROWS) - FIXED_ROWS : UINT32_MAX;
	uint32_t hosts =
		min_u32(status->host_count, room - min_u32(status->process_count, room - room / 3));
	const char *hint = screen ? " Press q to quit." : "";

	if (!status->agent_pid) {
		put_line(&frame, "Fabric '%s' is not running.%s", fabric, hint);
		return;
	}
	put_line(&frame, "Fabric '%s' has %u host%s and %u process%s.%s", fabric,
		 count_hosts(status), count_hosts(status) == 1 ? "" : "s", status->process_count,
		 status->process_count == 1 ? "" : "es", hint);
	put_table(&frame, true, hosts);
	put_table(&frame, false, room - hosts);
}
