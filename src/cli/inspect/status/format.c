#include "cli/inspect/status/format.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_user_cm.h>
#include <stdio.h>
#include <string.h>

#define NAME_IN(table, value) \
	((value) < ARRAY_SIZE(table) && (table)[value] ? (table)[value] : "unknown")

const char *const counter_names[NAMED_COUNTERS] = {
#define X(constant, name) [COUNTER_##constant] = (name),
	COUNTERS(X)
#undef X
};

struct text gid_text(const struct host_status *host)
{
	const uint64_t halves[] = { htobe64(host->subnet_prefix), htobe64(host->guid) };
	struct text text;

	inet_ntop(AF_INET6, halves, text.bytes, sizeof(text.bytes));
	return text;
}

/* A process chooses its own name. What could mean something to a terminal or in JSON is '?'. */
struct text command_text(const struct process_status *process)
{
	struct text text = { "" };

	for (size_t i = 0; i < COMMAND_SIZE && process->command[i]; i++) {
		unsigned char c = (unsigned char)process->command[i];

		text.bytes[i] = (char)(c < ' ' || c > '~' || c == '"' || c == '\\' ? '?' : c);
	}
	return text;
}

const char *port_space_name(const struct listener_status *listener)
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

struct address_text listener_address_text(const struct listener_status *listener)
{
	if (listener->family != AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&listener->address))
		return listener->family == AF_INET ? (struct address_text){ "0.0.0.0" } :
						     (struct address_text){ "*" };
	return address_text(&listener->address);
}

void sum_counters(const struct fabric_status *status, uint64_t totals[COUNTER_COUNT])
{
	for (int counter = 0; counter < COUNTER_COUNT; counter++) {
		totals[counter] = 0;
		for (uint32_t i = 0; i < status->host_count; i++)
			totals[counter] += status->hosts[i].counters[counter];
	}
}

const char *port_state_name(unsigned int state)
{
	static const char *const names[] = { NULL, "DOWN", "INIT", "ARMED", "ACTIVE" };

	return NAME_IN(names, state);
}

const char *physical_state_name(unsigned int state)
{
	static const char *const names[] = {
		[PHYSICAL_POLLING] = "Polling",
		[PHYSICAL_DISABLED] = "Disabled",
		[PHYSICAL_LINK_UP] = "LinkUp",
	};

	return NAME_IN(names, state);
}

const char *qp_type_name(unsigned int type)
{
#define X(name) [IBV_QPT_##name] = #name
	static const char *const names[] = { X(RC), X(UC), X(UD), X(XRC_SEND), X(XRC_RECV) };
#undef X

	return NAME_IN(names, type);
}

const char *wc_status_name(unsigned int status)
{
#define X(name) [IBV_WC_##name] = #name
	static const char *const names[] = {
		X(LOC_LEN_ERR),	 X(LOC_QP_OP_ERR),    X(LOC_PROT_ERR),	    X(MW_BIND_ERR),
		X(BAD_RESP_ERR), X(LOC_ACCESS_ERR),   X(REM_INV_REQ_ERR),   X(REM_ACCESS_ERR),
		X(REM_OP_ERR),	 X(RETRY_EXC_ERR),    X(RNR_RETRY_EXC_ERR), X(REM_ABORT_ERR),
		X(FATAL_ERR),	 X(RESP_TIMEOUT_ERR), X(GENERAL_ERR),
	};
#undef X

	return NAME_IN(names, status);
}

struct text port_text(const struct host_status *port)
{
	struct text text;

	snprintf(text.bytes, sizeof(text.bytes), "%s:%u", port->spec.device,
		 rail_port_num(port->spec.rail));
	return text;
}

uint32_t count_hosts(const struct fabric_status *status)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < status->host_count; i++)
		count += !status->hosts[i].spec.rail;
	return count;
}

int host_name_width(const struct fabric_status *status)
{
	uint64_t width = strlen("HOST");

	for (uint32_t i = 0; i < status->host_count; i++)
		width = max_u64(width, strlen(status->hosts[i].spec.name));
	return (int)width;
}
