#include "cli/fault/fabric.h"

#include <string.h>

#include "base/append.h"
#include "base/bitmap.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/shm.h"
#include "cli/cli.h"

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

static int find_host(const struct fault_list *list, const char *name)
{
	for (uint32_t i = 0; i < list->host_count; i++) {
		if (!strcmp(list->hosts[i].name, name))
			return (int)i;
	}
	return -ENOENT;
}

static int refuse_host(const struct fabric *fabric, const char *name)
{
	const struct fault_list *list = fabric->list;
	char names[LOG_LINE_MAX / 2] = "";

	for (uint32_t i = 0; i < list->host_count; i++)
		append_item(names, sizeof(names), "%s", list->hosts[i].name);
	log_error("fabric '%s' has no host '%.100s'; %s%s", fabric->settings->fabric, name,
		  list->host_count ? "it has " : "no program is running in it", names);
	return EXIT_FAILURE;
}

int fabric_parse_group(const struct fabric *fabric, char *word, struct host_set *set)
{
	for (char *name; (name = strsep(&word, ","));) {
		int index = find_host(fabric->list, name);

		/* "a, b" is two words, which would be taken for two sides. */
		if (!*name) {
			log_error("a host's name is missing; write a group as a,b, with no space");
			return EXIT_USAGE;
		}
		if (index < 0)
			return refuse_host(fabric, name);
		bitmap_assign(set->bits, (size_t)index, true);
	}
	return EXIT_SUCCESS;
}

/* So that a program can be started on a host that is already broken. */
static int add_own_host(struct fabric *fabric)
{
	const struct fault_request body = { .action = FAULT_ADD_HOST,
					    .new_host = fabric->settings->host };

	if (!fabric->is_running && client_connect_or_start(&fabric->client, fabric->settings))
		return EXIT_FAILURE;
	fabric->is_running = true;
	return fabric_request(fabric, &body) ? EXIT_FAILURE : fetch_list(fabric);
}

int fabric_choose_host(struct fabric *fabric, struct host_set *set)
{
	const char *name = fabric->settings->host.name;

	if (find_host(fabric->list, name) < 0) {
		bool is_named = strcmp(name, DEFAULT_NAME) != 0;

		if (!is_named && fabric->list->host_count > 1)
			return refuse_host(fabric, name);
		if (!is_named && fabric->list->host_count)
			name = fabric->list->hosts[0].name;
		else if (add_own_host(fabric))
			return EXIT_FAILURE;
	}
	bitmap_assign(set->bits, (size_t)find_host(fabric->list, name), true);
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
