#include "cli/fault/fabric.h"

#include <string.h>

#include "base/append.h"
#include "base/bitmap.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/number.h"
#include "base/shm.h"
#include "cli/cli.h"
#include "cli/run/add_host.h"

/* For a process that does not run and is not known to be stopped, as in a frozen container. */
#define LAGGARD_PATIENCE_NS (10 * NS_PER_S)
#define LONGEST_PAUSE_NS (10 * NS_PER_MS)

static int call_agent(struct fabric *fabric, struct message *message, size_t size, size_t fds)
{
	if (!client_call(&fabric->client, message, size, fds))
		return EXIT_SUCCESS;
	log_error("fabric '%s': %s", fabric->settings->fabric, message->body);
	return EXIT_FAILURE;
}

int fabric_request(struct fabric *fabric, const struct fault_request *body)
{
	struct message message;

	message_init(&message, REQUEST_FAULT, body, sizeof(*body));
	if (call_agent(fabric, &message, sizeof(fabric->last_reply), 0))
		return EXIT_FAILURE;
	memcpy(&fabric->last_reply, message.body, sizeof(fabric->last_reply));
	return EXIT_SUCCESS;
}

/* A fabric that is not running has no hosts. */
static int fetch_list(struct fabric *fabric)
{
	struct message message;

	pages_free(fabric->list, sizeof(*fabric->list));
	fabric->list = NULL;
	message_init(&message, REQUEST_FAULT_LIST, NULL, 0);
	if (fabric->is_running && call_agent(fabric, &message, 0, 1))
		return EXIT_FAILURE;
	fabric->list = fabric->is_running ? shm_map(message.fds[0], sizeof(*fabric->list), false) :
					    pages_alloc(sizeof(*fabric->list));
	message_close_fds(&message);
	if (!fabric->list)
		log_error("no memory for the list of hosts");
	return fabric->list ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Adds the ports of @host, or only those of a @device and a @port that are given. Counts them. */
static uint32_t add_ports(const struct fault_list *list, const char *host, const char *device,
			  uint64_t port, struct host_set *set)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < list->host_count; i++) {
		const struct fault_port *entry = &list->hosts[i];

		if (strcmp(entry->name, host) != 0 ||
		    (device && strcmp(entry->device, device) != 0) ||
		    (port && rail_port_num(entry->rail) != port))
			continue;
		bitmap_assign(set->bits, i, true);
		count++;
	}
	return count;
}

static int refuse_host(const struct fabric *fabric, const char *name)
{
	const struct fault_list *list = fabric->list;
	char names[LOG_LINE_MAX / 2] = "";

	for (uint32_t i = 0; i < list->host_count; i++) {
		if (!list->hosts[i].rail)
			append_item(names, sizeof(names), "%s", list->hosts[i].name);
	}
	log_error("fabric '%s' has no host '%.100s'; %s%s", fabric->settings->fabric, name,
		  list->host_count ? "it has " : "no program is running in it", names);
	return EXIT_FAILURE;
}

static int refuse_port(const struct fabric *fabric, const char *host, const char *device,
		       const char *port)
{
	const struct fault_list *list = fabric->list;
	char names[LOG_LINE_MAX / 2] = "";

	for (const struct fault_port *entry = list->hosts; entry < list->hosts + list->host_count;
	     entry++) {
		if (!strcmp(entry->name, host))
			append_item(names, sizeof(names), "%s:%u", entry->device,
				    rail_port_num(entry->rail));
	}
	if (!*names)
		return refuse_host(fabric, host);
	log_error("host '%s' has no '%.100s%s%.100s'; it has %s", host, device, port ? ":" : "",
		  port ? port : "", names);
	return EXIT_FAILURE;
}

static int parse_target(const struct fabric *fabric, char *word, enum scope least,
			struct host_set *set)
{
	const char *host = strsep(&word, ":"), *device = strsep(&word, ":");
	uint64_t port = 0;

	/* "a, b" is two words, which would be taken for two sides. */
	if (!*host) {
		log_error("a host's name is missing; write a group as a,b, with no space");
		return EXIT_USAGE;
	}
	if ((device && least < SCOPE_DEVICE) || (word && least < SCOPE_PORT)) {
		log_error("this fault strikes a whole %s",
			  least == SCOPE_HOST ? "host; name no device" : "device; name no port");
		return EXIT_USAGE;
	}
	if ((!word || parse_number(word, 1, MAX_DEVICE_PORTS, &port)) &&
	    add_ports(fabric->list, host, device, port, set))
		return EXIT_SUCCESS;
	return device ? refuse_port(fabric, host, device, word) : refuse_host(fabric, host);
}

int fabric_parse_group(const struct fabric *fabric, char *word, enum scope least,
		       struct host_set *set)
{
	int status = EXIT_SUCCESS;

	for (char *name; !status && (name = strsep(&word, ","));)
		status = parse_target(fabric, name, least, set);
	return status;
}

/* So that a program can be started on a host that is already broken. */
static int add_own_host(struct fabric *fabric)
{
	if (!fabric->is_running && client_connect_or_start(&fabric->client, fabric->settings))
		return EXIT_FAILURE;
	fabric->is_running = true;
	return add_host(&fabric->client, fabric->settings) ? EXIT_FAILURE : fetch_list(fabric);
}

int fabric_choose_host(struct fabric *fabric, struct host_set *set)
{
	const struct fault_list *list = fabric->list;
	const char *name = fabric->settings->host.name;

	if (add_ports(list, name, NULL, 0, set))
		return EXIT_SUCCESS;
	if (!strcmp(name, DEFAULT_NAME) && list->host_count)
		return add_ports(list, list->hosts[0].name, NULL, 0, set) == list->host_count ?
			       EXIT_SUCCESS :
			       refuse_host(fabric, name);
	if (add_own_host(fabric))
		return EXIT_FAILURE;
	add_ports(fabric->list, name, NULL, 0, set);
	return EXIT_SUCCESS;
}

int fabric_await_laggards(struct fabric *fabric)
{
	uint64_t deadline_ns = clock_now_ns() + LAGGARD_PATIENCE_NS;
	uint64_t pause_ns = 100 * NS_PER_US;

	while (fabric->last_reply.laggards && clock_now_ns() < deadline_ns) {
		sys_sleep(pause_ns);
		pause_ns = min_u64(2 * pause_ns, LONGEST_PAUSE_NS);
		if (fabric_request(fabric, &(struct fault_request){ .action = FAULT_NOTHING }))
			return EXIT_FAILURE;
	}
	if (fabric->last_reply.laggards)
		log_error("note: done, but %u process(es) will hear of it only when they next run",
			  fabric->last_reply.laggards);
	return EXIT_SUCCESS;
}

int fabric_open(struct fabric *fabric, const struct settings *settings)
{
	int error;

	*fabric = (struct fabric){ .settings = settings };
	error = client_connect(&fabric->client, settings);
	fabric->is_running = !error;
	return error && error != -ENOENT ? EXIT_FAILURE : fetch_list(fabric);
}

void fabric_close(struct fabric *fabric)
{
	pages_free(fabric->list, sizeof(*fabric->list));
	client_close(&fabric->client);
}
