/* `verbena fault`: breaks a running fabric, and mends it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/append.h"
#include "base/bitmap.h"
#include "base/log.h"
#include "base/number.h"
#include "cli/cli.h"
#include "cli/cluster/protocol.h"
#include "cli/fault/fabric.h"
#include "cli/fault/list.h"
#include "cli/fault/spec.h"
#include "wire/packet.h"

/* Each `run` returns an exit status, after saying why if that is not 0. */
struct form {
	const char *first, *second;
	int (*run)(struct fabric *fabric, enum fault_action action, char **operands);
	enum fault_action action;
};

static bool wants_json;

static int tell_cluster(const struct fabric *fabric, enum cluster_message type,
			const struct host_set *hosts)
{
	struct node_set nodes = { 0 };

	for (uint32_t i = 0; i < fabric->list->host_count; i++) {
		if (bitmap_test(hosts->bits, i))
			bitmap_assign(nodes.bits, node_number(fabric->list->hosts[i].name), true);
	}
	return cluster_switch(fabric->settings, type, &nodes) ? EXIT_FAILURE : EXIT_SUCCESS;
}

/*
 * A node of a cluster loses its Ethernet first, and its other processes last, so that neither its
 * kernel nor the agent tells a peer of a death.
 */
static int request_for_hosts(struct fabric *fabric, const struct fault_request *body)
{
	if (body->action == FAULT_POWER_OFF)
		return tell_cluster(fabric, CLUSTER_UNPLUG, &body->hosts) ||
		       fabric_request(fabric, body) ||
		       tell_cluster(fabric, CLUSTER_POWER_OFF, &body->hosts);
	return fabric_request(fabric, body) ||
	       (body->action == FAULT_POWER_ON &&
		tell_cluster(fabric, CLUSTER_POWER_ON, &body->hosts));
}

static enum scope scope_of(enum fault_action action)
{
	switch (action) {
	case FAULT_LINK_DOWN:
	case FAULT_LINK_UP:
	case FAULT_ADDR_CHANGE:
	case FAULT_UNREACHABLE:
	case FAULT_ADDRESS_ADD:
	case FAULT_ADDRESS_REMOVE:
	case FAULT_ADDRESS_MOVE:
		return SCOPE_PORT;
	case FAULT_DEVICE_FATAL:
		return SCOPE_DEVICE;
	default:
		return SCOPE_HOST;
	}
}

static int parse_hosts(struct fabric *fabric, char **operands, struct fault_request *body)
{
	int status = *operands ? EXIT_SUCCESS : fabric_choose_host(fabric, &body->hosts);

	while (!status && *operands)
		status = fabric_parse_group(fabric, *operands++, scope_of(body->action),
					    &body->hosts);
	return status;
}

static int run_on_hosts(struct fabric *fabric, enum fault_action action, char **operands)
{
	struct fault_request body = { .action = action };
	int status = parse_hosts(fabric, operands, &body);

	return status ? status : request_for_hosts(fabric, &body);
}

static uint32_t count_ports(const struct fabric *fabric, const struct host_set *ports)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < fabric->list->host_count; i++)
		count += bitmap_test(ports->bits, i);
	return count;
}

static int run_address(struct fabric *fabric, enum fault_action action, char **operands)
{
	struct fault_request body = { .action = action };
	char **last = operands;
	struct in6_addr address;
	int status;

	while (*last && last[1])
		last++;
	if (*last && parse_unicast_address(*last, &address)) {
		body.address = address;
		*last = NULL;
	}
	status = parse_hosts(fabric, operands, &body);
	if (!status && !IN6_IS_ADDR_UNSPECIFIED(&body.address) &&
	    count_ports(fabric, &body.hosts) > 1) {
		log_error("an address belongs to one port; name that as HOST:DEVICE:PORT");
		return EXIT_USAGE;
	}
	return status ? status : fabric_request(fabric, &body);
}

/* No host's name has a '=', and a spec that has a space after a comma is several words. */
static int run_set(struct fabric *fabric, enum fault_action action, char **operands)
{
	struct fault_request body = { .action = action };
	char spec[LOG_LINE_MAX] = "", **words = operands;
	int status;

	while (*words && words[1] && !strchr(*words, '='))
		words++;
	if (!*words) {
		log_error("set needs faults, as in: verbena fault set server drop=1%%");
		return EXIT_USAGE;
	}
	for (char **word = words; *word; word++)
		append_text(spec, sizeof(spec), "%s%s", *spec ? "," : "", *word);
	*words = NULL;
	if (!spec_parse(&body.packets, spec, fabric->settings))
		return EXIT_USAGE;
	status = parse_hosts(fabric, operands, &body);
	return status ? status : fabric_request(fabric, &body);
}

/* Takes the name as librdmacm has it, or without its prefix, in any case, with '-' for '_'. */
static int run_event(struct fabric *fabric, enum fault_action action, char **operands)
{
	static const char prefix[] = "RDMA_CM_EVENT_";
	static const char *const names[FAULT_ACTION_COUNT] = {
		[FAULT_ADDR_CHANGE] = "ADDR_CHANGE",
		[FAULT_DEVICE_FATAL] = "DEVICE_REMOVAL",
		[FAULT_UNREACHABLE] = "UNREACHABLE",
	};
	char name[sizeof(prefix) + NAME_SIZE];
	size_t skip;

	snprintf(name, sizeof(name), "%s", *operands ? *operands : "");
	for (char *dash; (dash = strchr(name, '-'));)
		*dash = '_';
	skip = strncasecmp(name, prefix, strlen(prefix)) ? 0 : strlen(prefix);
	for (action = 0; action < FAULT_ACTION_COUNT; action++) {
		if (names[action] && !strcasecmp(name + skip, names[action]))
			return run_on_hosts(fabric, action, operands + 1);
	}
	log_error("event is given '%s', but takes ADDR_CHANGE, DEVICE_REMOVAL or UNREACHABLE",
		  name);
	return EXIT_USAGE;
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
		return fabric_request(fabric, &body);
	}
	body.others = sides[0];
	for (size_t side = 1; side < count && !status; side++) {
		body.hosts = sides[side];
		status = fabric_request(fabric, &body);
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

	return fabric->is_running ? fabric_request(fabric, &body) : EXIT_SUCCESS;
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
		status = fabric_parse_group(fabric, *operands++, SCOPE_HOST, &sides[count++]);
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
		status = fabric_request(
			fabric, &(struct fault_request){ .action = action, .qpn = (uint32_t)qpn });
	return status;
}

static int refuse_operand(const char *word)
{
	log_error("fault does not expect '%.100s'; see `verbena fault --help`", word);
	return EXIT_USAGE;
}

static int run_clear(struct fabric *fabric, enum fault_action action, char **operands)
{
	static const enum fault_action repairs[] = { FAULT_HEAL, FAULT_SET_PACKETS, FAULT_POWER_ON,
						     FAULT_RESET_PORT };
	struct fault_request body = { .others = everything() };
	int status = EXIT_SUCCESS;

	if (*operands)
		status = parse_hosts(fabric, operands, &body);
	else
		body.hosts = everything();
	for (size_t i = 0; !status && fabric->is_running && i < ARRAY_SIZE(repairs); i++) {
		body.action = repairs[i];
		status = request_for_hosts(fabric, &body);
	}
	return status;
}

static int run_list(struct fabric *fabric, enum fault_action action, char **operands)
{
	if (*operands)
		return refuse_operand(*operands);
	if (wants_json)
		return fault_list_print_json(fabric->list) ? EXIT_SUCCESS : EXIT_FAILURE;
	fault_list_print(fabric->list);
	return EXIT_SUCCESS;
}

static const struct form forms[] = {
	{ "list", NULL, run_list, FAULT_NOTHING },
	{ "link", "down", run_on_hosts, FAULT_LINK_DOWN },
	{ "link", "up", run_on_hosts, FAULT_LINK_UP },
	{ "address", "add", run_address, FAULT_ADDRESS_ADD },
	{ "address", "remove", run_address, FAULT_ADDRESS_REMOVE },
	{ "address", "move", run_address, FAULT_ADDRESS_MOVE },
	{ "partition", NULL, run_on_sides, FAULT_PARTITION },
	{ "heal", NULL, run_on_sides, FAULT_HEAL },
	{ "power", "off", run_on_hosts, FAULT_POWER_OFF },
	{ "power", "on", run_on_hosts, FAULT_POWER_ON },
	{ "qp", "error", run_on_qps, FAULT_QP_ERROR },
	{ "device", "fatal", run_on_hosts, FAULT_DEVICE_FATAL },
	{ "set", NULL, run_set, FAULT_SET_PACKETS },
	{ "event", NULL, run_event, FAULT_NOTHING },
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

static int run_fault(const struct settings *settings, char **operands)
{
	const struct form *form = find_form(&operands);
	struct fabric fabric;
	int status;

	if (!form)
		return EXIT_USAGE;
	status = fabric_open(&fabric, settings);
	if (!status)
		status = form->run(&fabric, form->action, operands);
	if (!status)
		status = fabric_await_laggards(&fabric);
	fabric_close(&fabric);
	return status;
}

static const char *set_json(const char *value)
{
	wants_json = true;
	return NULL;
}

static const char *set_seed(const char *value)
{
	struct settings trial;
	const char *accepted = settings_set_seed(&trial, value);

	return !accepted && setenv(ENV_SEED, value, 1) ? "a value that fits in memory" : accepted;
}

static const struct command_option options[] = {
	{ "seed", 0, "N", "repeat the faults of an earlier set", set_seed },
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
		"  set [HOST...] SPEC         lose or delay what a host sends, as with --fault\n"
		"  link down|up [PORT...]     pull a cable, or put it back\n"
		"  address add|remove|move [PORT] [ADDRESS]\n"
		"                             change the GID table of an Ethernet port\n"
		"  partition HOSTS [HOSTS...] keep groups such as a,b apart; a lone one, from all\n"
		"  heal [HOSTS...]            undo that\n"
		"  power off|on [HOST...]     kill a host's programs, and tell no peer\n"
		"  qp error NUMBER...         force a QP into the error state\n"
		"  device fatal [DEVICE...]   fail every context that is open on a device\n"
		"  event EVENT [PORT...]      raise ADDR_CHANGE, DEVICE_REMOVAL or UNREACHABLE\n"
		"  clear [HOST...]            end all faults, or those of these hosts\n"
		"  list                       show what is in force (the default)\n"
		"\n"
		"A PORT or DEVICE is HOST[:DEVICE[:PORT]], and means all ports that it covers.\n"
		"Without one, it is the host on which `verbena run` would put a program.\n",
	.examples = "  verbena fault set server drop=1%,delay=50us\n"
		    "  verbena fault link down\n"
		    "  verbena fault link down node1:mlx5_1\n"
		    "  verbena fault partition a,b c\n"
		    "  verbena fault qp error 0x400\n"
		    "  verbena fault clear\n",
	.max_operands = MAX_HOSTS,
	.settings = TAKES_FABRIC | TAKES_HOST | TAKES_PROFILE,
	.options = options,
	.run = run_fault,
};
