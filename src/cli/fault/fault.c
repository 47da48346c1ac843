/* `verbena fault`: breaks a running fabric, and mends it. */
#include <stdlib.h>
#include <string.h>

#include "base/append.h"
#include "base/bitmap.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/number.h"
#include "base/shm.h"
#include "cli/cli.h"
#include "cli/fault/list.h"
#include "control/client.h"
#include "wire/packet.h"

/* For a process that does not run and is not known to be stopped, as in a frozen container. */
#define LAGGARD_PATIENCE_NS (10 * NS_PER_S)
#define LONGEST_PAUSE_NS (10 * NS_PER_MS)

struct fabric {
	const struct settings *settings;
	struct client client;
	bool is_running;
	const struct fault_list *list;
	struct fault_reply last_reply;
};

/* Each `run` returns an exit status, after saying why if that is not 0. */
struct form {
	const char *first, *second;
	int (*run)(struct fabric *fabric, enum fault_action action, char **operands);
	enum fault_action action;
};

static bool wants_json;

static int call_agent(struct fabric *fabric, struct message *message, size_t size, size_t fds)
{
	if (!client_call(&fabric->client, message, size, fds))
		return EXIT_SUCCESS;
	log_error("fabric '%s': %s", fabric->settings->fabric, message->body);
	return EXIT_FAILURE;
}

static int request(struct fabric *fabric, const struct fault_request *body)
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

/* Adds the hosts in @word, which has commas between their names. */
static int parse_group(const struct fabric *fabric, char *word, struct host_set *set)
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
	return request(fabric, &body) ? EXIT_FAILURE : fetch_list(fabric);
}

/* The host on which `verbena run` would put a program, or else the fabric's only one. */
static int choose_host(struct fabric *fabric, struct host_set *set)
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

static int run_on_hosts(struct fabric *fabric, enum fault_action action, char **operands)
{
	struct fault_request body = { .action = action };
	int status = *operands ? EXIT_SUCCESS : choose_host(fabric, &body.hosts);

	while (!status && *operands)
		status = parse_group(fabric, *operands++, &body.hosts);
	return status ? status : request(fabric, &body);
}

static struct host_set everything(void)
{
	struct host_set set;

	memset(&set, 0xff, sizeof(set));
	return set;
}

static int check_apart(const struct fabric *fabric, const struct host_set *sides, size_t count)
{
	for (uint32_t host = 0; host < fabric->list->host_count; host++) {
		size_t places = 0;

		for (size_t i = 0; i < count; i++)
			places += bitmap_test(sides[i].bits, host);
		if (places > 1) {
			log_error("host '%s' is on two sides", fabric->list->hosts[host].name);
			return EXIT_USAGE;
		}
	}
	return EXIT_SUCCESS;
}

/* A lone side faces all the rest. Healing it also mends what lies between its own hosts. */
static int request_for_sides(struct fabric *fabric, enum fault_action action,
			     const struct host_set *sides, size_t count)
{
	struct fault_request body = { .action = action, .hosts = sides[0], .others = everything() };
	int status = EXIT_SUCCESS;

	if (count == 1) {
		for (size_t i = 0; action == FAULT_PARTITION && i < ARRAY_SIZE(sides->bits); i++)
			body.others.bits[i] = ~sides->bits[i];
		return request(fabric, &body);
	}
	body.others = sides[0];
	for (size_t side = 1; side < count && !status; side++) {
		body.hosts = sides[side];
		status = request(fabric, &body);
		for (size_t i = 0; i < ARRAY_SIZE(sides->bits); i++)
			body.others.bits[i] |= sides[side].bits[i];
	}
	return status;
}

static int request_for_all(struct fabric *fabric, enum fault_action action)
{
	const struct fault_request body = { .action = action,
					    .hosts = everything(),
					    .others = everything() };

	return fabric->is_running ? request(fabric, &body) : EXIT_SUCCESS;
}

static int run_on_sides(struct fabric *fabric, enum fault_action action, char **operands)
{
	static struct host_set sides[MAX_HOSTS];
	int status = EXIT_SUCCESS;
	size_t count = 0;

	if (!*operands && action == FAULT_HEAL)
		return request_for_all(fabric, action);
	if (!*operands) {
		log_error("partition needs hosts, as in: verbena fault partition a,b c");
		return EXIT_USAGE;
	}
	while (!status && *operands)
		status = parse_group(fabric, *operands++, &sides[count++]);
	if (!status)
		status = check_apart(fabric, sides, count);
	return status ? status : request_for_sides(fabric, action, sides, count);
}

static int run_on_qps(struct fabric *fabric, enum fault_action action, char **operands)
{
	int status = EXIT_SUCCESS;
	uint64_t qpn;

	if (!*operands) {
		log_error("qp error needs a QP number, which `verbena status` shows");
		return EXIT_USAGE;
	}
	for (char **word = operands; *word; word++) {
		if (!parse_number(*word, 0, QPN_MASK, &qpn)) {
			log_error("'%.100s' is no QP number, which is like 1024 or 0x400", *word);
			return EXIT_USAGE;
		}
	}
	if (!fabric->is_running) {
		log_error("no program is running in fabric '%s'", fabric->settings->fabric);
		return EXIT_FAILURE;
	}
	for (; !status && *operands && parse_number(*operands, 0, QPN_MASK, &qpn); operands++)
		status = request(fabric,
				 &(struct fault_request){ .action = action, .qpn = (uint32_t)qpn });
	return status;
}

static int refuse_operand(const char *word)
{
	log_error("fault does not expect '%.100s'; see `verbena fault --help`", word);
	return EXIT_USAGE;
}

static int run_clear(struct fabric *fabric, enum fault_action action, char **operands)
{
	if (*operands)
		return refuse_operand(*operands);
	return request_for_all(fabric, FAULT_HEAL) || request_for_all(fabric, FAULT_POWER_ON) ||
	       request_for_all(fabric, FAULT_LINK_UP);
}

static int run_list(struct fabric *fabric, enum fault_action action, char **operands)
{
	if (*operands)
		return refuse_operand(*operands);
	(wants_json ? fault_list_print_json : fault_list_print)(fabric->list);
	return EXIT_SUCCESS;
}

static const struct form forms[] = {
	{ "list", NULL, run_list, FAULT_NOTHING },
	{ "link", "down", run_on_hosts, FAULT_LINK_DOWN },
	{ "link", "up", run_on_hosts, FAULT_LINK_UP },
	{ "partition", NULL, run_on_sides, FAULT_PARTITION },
	{ "heal", NULL, run_on_sides, FAULT_HEAL },
	{ "power", "off", run_on_hosts, FAULT_POWER_OFF },
	{ "power", "on", run_on_hosts, FAULT_POWER_ON },
	{ "qp", "error", run_on_qps, FAULT_QP_ERROR },
	{ "device", "fatal", run_on_hosts, FAULT_DEVICE_FATAL },
	{ "clear", NULL, run_clear, FAULT_NOTHING },
};

/* Steps *@words past the form's. */
static const struct form *find_form(char ***words)
{
	const char *first = (*words)[0], *second = first ? (*words)[1] : NULL;
	char names[LOG_LINE_MAX / 2] = "";

	if (!first)
		return forms;
	for (const struct form *form = forms; form < forms + ARRAY_SIZE(forms); form++) {
		if (!strcmp(first, form->first) &&
		    (!form->second || (second && !strcmp(second, form->second)))) {
			*words += form->second ? 2 : 1;
			return form;
		}
		append_item(names, sizeof(names), "%s%s%s", form->first, form->second ? " " : "",
			    form->second ? form->second : "");
	}
	log_error("'%.100s%s%.100s' is no fault; start with one of %s", first, second ? " " : "",
		  second ? second : "", names);
	return NULL;
}

static int await_laggards(struct fabric *fabric)
{
	uint64_t deadline_ns = clock_now_ns() + LAGGARD_PATIENCE_NS;
	uint64_t pause_ns = 100 * NS_PER_US;

	while (fabric->last_reply.laggards && clock_now_ns() < deadline_ns) {
		sys_sleep(pause_ns);
		pause_ns = min_u64(2 * pause_ns, LONGEST_PAUSE_NS);
		if (request(fabric, &(struct fault_request){ .action = FAULT_NOTHING }))
			return EXIT_FAILURE;
	}
	if (fabric->last_reply.laggards)
		log_error("note: done, but %u process(es) will hear of it only when they next run",
			  fabric->last_reply.laggards);
	return EXIT_SUCCESS;
}

static int run_fault(const struct settings *settings, char **operands)
{
	const struct form *form = find_form(&operands);
	struct fabric fabric = { .settings = settings };
	int status;

	if (!form)
		return EXIT_USAGE;
	status = client_connect(&fabric.client, settings);
	if (status && status != -ENOENT)
		return EXIT_FAILURE;
	fabric.is_running = !status;
	status = fetch_list(&fabric);
	if (!status)
		status = form->run(&fabric, form->action, operands);
	if (!status)
		status = await_laggards(&fabric);
	pages_free(fabric.list, sizeof(*fabric.list));
	client_close(&fabric.client);
	return status;
}

static const char *set_json(const char *value)
{
	wants_json = true;
	return NULL;
}

static const struct command_option options[] = {
	{ "json", 0, NULL, "list as one JSON object", set_json },
	{ 0 },
};

const struct command fault_command = {
	.name = "fault",
	.summary = "break a link, a host or a QP while programs run",
	.operands = "[FAULT]",
	.description =
		"Returns once the fault is in effect. FAULT is one of:\n"
		"\n"
		"  link down|up [HOST...]     pull a host's cable, or put it back\n"
		"  partition HOSTS [HOSTS...] keep groups such as a,b apart; a lone one, from all\n"
		"  heal [HOSTS...]            undo that\n"
		"  power off|on [HOST...]     kill a host's programs, and tell no peer\n"
		"  qp error NUMBER...         force a QP into the error state\n"
		"  device fatal [HOST...]     fail every context that is open on a host\n"
		"  clear                      restore every link, host and partition\n"
		"  list                       show what is in force (the default)\n"
		"\n"
		"Without HOST, it is the one on which `verbena run` would put a program.\n",
	.examples = "  verbena fault link down\n"
		    "  verbena fault partition a,b c\n"
		    "  verbena fault qp error 0x400\n"
		    "  verbena fault clear\n",
	.max_operands = MAX_HOSTS,
	.settings = TAKES_FABRIC | TAKES_HOST | TAKES_PROFILE,
	.options = options,
	.run = run_fault,
};
