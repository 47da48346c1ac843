/* `verbena status`: a fabric's hosts, processes, listeners and counters, as tables or as JSON. */
#include "cli/status.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <rdma/rdma_user_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/shm.h"
#include "cli/cli.h"

/* Fields may be added within a version, but none is removed or changed. */
#define JSON_VERSION 1

static const char *const counter_names[NAMED_COUNTERS] = {
#define X(constant, name) [COUNTER_##constant] = (name),
	COUNTERS(X)
#undef X
};

static bool wants_json;

struct text {
	char bytes[INET6_ADDRSTRLEN];
};

static struct text gid_text(uint64_t guid)
{
	const uint64_t halves[] = { htobe64(SUBNET_PREFIX), htobe64(guid) };
	struct text text;

	inet_ntop(AF_INET6, halves, text.bytes, sizeof(text.bytes));
	return text;
}

/* A process chooses its own name. What could mean something to a terminal or in JSON becomes '?'.
 */
static struct text command_text(const struct process_status *process)
{
	struct text text = { "" };

	for (size_t i = 0; i < COMMAND_SIZE && process->command[i]; i++) {
		unsigned char c = (unsigned char)process->command[i];

		text.bytes[i] = (char)(c < ' ' || c > '~' || c == '"' || c == '\\' ? '?' : c);
	}
	return text;
}

static const char *port_space_name(const struct listener_status *listener)
{
	switch (listener->port_space) {
	case RDMA_PS_TCP:
		return "tcp";
	case RDMA_PS_UDP:
		return "udp";
	case RDMA_PS_IB:
		return "ib";
	case RDMA_PS_IPOIB:
		return "ipoib";
	default:
		return "ibcm";
	}
}

static struct address_text listener_address_text(const struct listener_status *listener)
{
	if (listener->family != AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&listener->address))
		return listener->family == AF_INET ? (struct address_text){ "0.0.0.0" } :
						     (struct address_text){ "*" };
	return address_text(&listener->address);
}

static void sum_counters(const struct fabric_status *status, uint64_t totals[COUNTER_COUNT])
{
	for (int counter = 0; counter < COUNTER_COUNT; counter++) {
		totals[counter] = 0;
		for (uint32_t i = 0; i < status->host_count; i++)
			totals[counter] += status->hosts[i].counters[counter];
	}
}

static void print_json_counters(const uint64_t counters[COUNTER_COUNT])
{
	for (int i = 0; i < NAMED_COUNTERS; i++)
		printf("%s\"%s\": %" PRIu64, i ? ", " : "\"counters\": {", counter_names[i],
		       counters[i]);
	putchar('}');
}

static void print_json_host(const struct host_status *host)
{
	printf("{\"name\": \"%s\", \"lid\": %u, \"guid\": \"0x%016" PRIx64 "\", \"gid\": \"%s\", "
	       "\"address\": \"%s\", ",
	       host->spec.name, host->lid, host->guid, gid_text(host->guid).bytes,
	       address_text(&host->spec.address).bytes);
	print_json_counters(host->counters);
	putchar('}');
}

static void print_json_process(const struct fabric_status *status,
			       const struct process_status *process)
{
	printf("{\"pid\": %d, \"command\": \"%s\", \"host\": \"%s\", ", process->pid,
	       command_text(process).bytes, status->hosts[process->host].spec.name);
	print_json_counters(process->counters);
	putchar('}');
}

static void print_json_listener(const struct fabric_status *status,
				const struct listener_status *listener)
{
	printf("{\"pid\": %d, \"host\": \"%s\", \"space\": \"%s\", \"address\": \"%s\", "
	       "\"port\": %u, \"service_id\": \"0x%016" PRIx64 "\", "
	       "\"service_mask\": \"0x%016" PRIx64 "\", \"backlog\": %u, \"waiting\": %u}",
	       listener->pid, status->hosts[listener->host].spec.name, port_space_name(listener),
	       listener_address_text(listener).bytes, listener->port, listener->service_id,
	       listener->service_mask, listener->backlog, listener->waiting);
}

/* The names of fabrics and hosts need no escaping: see name_is_valid(). */
static void print_json(const char *fabric, const struct fabric_status *status)
{
	uint64_t totals[COUNTER_COUNT];

	printf("{\n  \"version\": %d,\n  \"fabric\": \"%s\",\n  \"running\": %s,\n"
	       "  \"agent_pid\": %d,\n  \"hosts\": [",
	       JSON_VERSION, fabric, status->agent_pid ? "true" : "false", status->agent_pid);
	for (uint32_t i = 0; i < status->host_count; i++) {
		printf("%s\n    ", i ? "," : "");
		print_json_host(&status->hosts[i]);
	}
	printf("%s],\n  \"processes\": [", status->host_count ? "\n  " : "");
	for (uint32_t i = 0; i < status->process_count; i++) {
		printf("%s\n    ", i ? "," : "");
		print_json_process(status, &status->processes[i]);
	}
	printf("%s],\n  \"listeners\": [", status->process_count ? "\n  " : "");
	for (uint32_t i = 0; i < status->listener_count; i++) {
		printf("%s\n    ", i ? "," : "");
		print_json_listener(status, &status->listeners[i]);
	}
	printf("%s],\n  ", status->listener_count ? "\n  " : "");
	sum_counters(status, totals);
	print_json_counters(totals);
	puts("\n}");
}

static void print_hosts(const struct fabric_status *status, int width)
{
	printf("\n%-*s  %5s  %-18s  %s\n", width, "HOST", "LID", "GUID", "ADDRESS");
	for (uint32_t i = 0; i < status->host_count; i++) {
		const struct host_status *host = &status->hosts[i];

		printf("%-*s  %5u  0x%016" PRIx64 "  %s\n", width, host->spec.name, host->lid,
		       host->guid, address_text(&host->spec.address).bytes);
	}
}

static void print_processes(const struct fabric_status *status, int width)
{
	printf("\n%-*s  %7s  %-15s  %14s  %14s  %14s\n", width, "HOST", "PID", "COMMAND",
	       "BYTES_SENT", "BYTES_RECEIVED", "DIRECT_BYTES");
	for (uint32_t i = 0; i < status->process_count; i++) {
		const struct process_status *process = &status->processes[i];

		printf("%-*s  %7d  %-15s  %14" PRIu64 "  %14" PRIu64 "  %14" PRIu64 "\n", width,
		       status->hosts[process->host].spec.name, process->pid,
		       command_text(process).bytes, process->counters[COUNTER_BYTES_SENT],
		       process->counters[COUNTER_BYTES_RECEIVED],
		       process->counters[COUNTER_DIRECT_BYTES]);
	}
}

static void print_listeners(const struct fabric_status *status, int width)
{
	printf("\n%-*s  %7s  %-5s  %-15s  %7s  %7s\n", width, "HOST", "PID", "SPACE", "LISTENS_ON",
	       "PORT", "WAITING");
	for (uint32_t i = 0; i < status->listener_count; i++) {
		const struct listener_status *listener = &status->listeners[i];

		printf("%-*s  %7d  %-5s  %-15s  %7" PRIu64 "  %7u\n", width,
		       status->hosts[listener->host].spec.name, listener->pid,
		       port_space_name(listener), listener_address_text(listener).bytes,
		       listener->family ? listener->port : listener->service_id, listener->waiting);
	}
}

static void print_counters(const struct fabric_status *status)
{
	uint64_t totals[COUNTER_COUNT];

	sum_counters(status, totals);
	printf("\n%-20s  %14s\n", "COUNTER", "TOTAL");
	for (int i = 0; i < NAMED_COUNTERS; i++)
		printf("%-20s  %14" PRIu64 "\n", counter_names[i], totals[i]);
}

static void print_tables(const char *fabric, const struct fabric_status *status)
{
	uint64_t width = strlen("HOST");

	if (!status->agent_pid) {
		printf("Fabric '%s' is not running. The first program to use it starts it.\n",
		       fabric);
		return;
	}
	printf("Fabric '%s' is running, with agent %d.\n", fabric, status->agent_pid);
	for (uint32_t i = 0; i < status->host_count; i++)
		width = max_u64(width, strlen(status->hosts[i].spec.name));
	if (status->host_count)
		print_hosts(status, (int)width);
	if (status->process_count)
		print_processes(status, (int)width);
	if (status->listener_count)
		print_listeners(status, (int)width);
	print_counters(status);
}

const struct fabric_status *status_fetch(const struct settings *settings)
{
	const struct fabric_status *status;
	struct message message;
	struct client client;
	int error = client_connect(&client, settings);

	if (error)
		return error == -ENOENT ? pages_alloc(sizeof(*status)) : NULL;
	message_init(&message, REQUEST_STATUS, NULL, 0);
	error = client_call(&client, &message, 0, 1);
	client_close(&client);
	if (error) {
		log_error("fabric '%s': %s", settings->fabric, message.body);
		return NULL;
	}
	status = shm_map(message.fds[0], sizeof(*status), false);
	message_close_fds(&message);
	if (!status)
		log_error("cannot map the status of fabric '%s'", settings->fabric);
	return status;
}

static int show_status(const struct settings *settings, char **operands)
{
	const struct fabric_status *status = status_fetch(settings);

	if (!status)
		return EXIT_FAILURE;
	if (wants_json)
		print_json(settings->fabric, status);
	else
		print_tables(settings->fabric, status);
	pages_free(status, sizeof(*status));
	return EXIT_SUCCESS;
}

static const char *set_json(const char *value)
{
	wants_json = true;
	return NULL;
}

static const struct command_option options[] = {
	{ .name = "json", .help = "print JSON, with counters for each host too", .set = set_json },
	{ 0 },
};

const struct command status_command = {
	.name = "status",
	.summary = "show a fabric's hosts, processes, listeners and counters",
	.description =
		"Shows each host with its LID, GUID and address, each process that has the device\n"
		"open, each listener, and the traffic since the agent started. It starts no agent.\n",
	.examples = "  verbena status\n"
		    "  verbena status --json | jq .counters.bytes_sent\n",
	.settings = TAKES_FABRIC,
	.options = options,
	.run = show_status,
};
