/* The program behind `verbena ipoib`: it joins the core to the kernel and the adapter. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/stop_signals.h"
#include "control/client/client.h"
#include "control/protocol/ipoib.h"
#include "tools/common/die.h"
#include "tools/ipoib/adapter.h"
#include "tools/ipoib/arguments.h"
#include "tools/ipoib/stack.h"

/* Packets that are read from the host before the adapter has its turn. */
#define BATCH 32

enum source {
	SOURCE_HOST,
	SOURCE_COMPLETIONS,
	SOURCE_ANSWERS,
	SOURCE_EVENTS,
	SOURCE_CHANGES,
	SOURCE_AGENT,
	SOURCE_SIGNALS,
	SOURCE_COUNT,
};

static struct ipoib core;
static struct stack stack;
static struct adapter adapter;
static struct settings settings;
static struct client agent;

static struct ipoib_prefix link_local;
static size_t mtu; /* As the interface was last given it. */
static bool is_reported_up;
static uint16_t reported_refusal;

static void send_datagram(struct ipoib *ipoib, const struct ipoib_route *route, uint16_t type,
			  const uint8_t *packet, size_t size)
{
	adapter_send(&adapter, route, type, packet, size);
}

/* This fails while the interface is down, and the packet is then rightly lost. */
static void deliver(struct ipoib *ipoib, const uint8_t *packet, size_t size)
{
	sys_write(stack.tun, packet, size);
}

static void ask(struct ipoib *ipoib, const struct mad *request, uint64_t timeout_ns)
{
	adapter_ask(&adapter, request, timeout_ns);
}

static void attach(struct ipoib *ipoib, const struct ipoib_route *group, bool is_attached)
{
	adapter_attach(&adapter, group, is_attached);
}

static void link_up(struct ipoib *ipoib)
{
	/* With a smaller MTU of its own, it would still lose its neighbours' long packets. */
	if (ipoib->link.mtu > adapter.port.active_mtu)
		die("the broadcast group's MTU is %u, and the port's only %u; use a --profile with "
		    "a larger active_mtu",
		    128U << ipoib->link.mtu, 128U << adapter.port.active_mtu);
	adapter_set_qkey(&adapter, ipoib->link.qkey);
	if (mtu != ipoib_mtu(ipoib))
		stack_bring_up(&stack, mtu = ipoib_mtu(ipoib));
	stack_set_carrier(&stack, true);
}

static struct in6_addr next_hop(struct ipoib *ipoib, const struct in6_addr *destination)
{
	return stack_next_hop(&stack, destination);
}

static void tell_agent(void)
{
	struct ipoib_request request = {
		settings.host, core.pkey, (uint16_t)core.address_count, {}
	};
	struct message message;

	memcpy(request.addresses, core.addresses, sizeof(request.addresses));
	message_init(&message, REQUEST_IPOIB, &request, sizeof(request));
	if (client_call(&agent, &message, 0, 0))
		die("%s", message.body);
}

static void warn_of_excess(size_t count, size_t limit, const char *what, bool *has_warned)
{
	if (count > limit && !*has_warned)
		log_error("%s has %zu %s, and only the first %zu work", stack.name, count, what,
			  limit);
	*has_warned = count > limit;
}

static void follow_groups(void)
{
	static struct in6_addr groups[IPOIB_MAX_MEMBERSHIPS];
	static bool has_warned;
	size_t count = stack_groups(&stack, groups);

	warn_of_excess(count, ARRAY_SIZE(groups), "multicast groups", &has_warned);
	ipoib_set_memberships(&core, groups, count, clock_now_ns());
}

/* A TUN device accepts any MTU, and the packets that then come would be lost without a word. */
static void limit_mtu(const struct link_state *link)
{
	if (!mtu || !link->is_up || link->mtu <= mtu)
		return;
	log_error("%s cannot have an MTU of %zu in datagram mode, and has %zu again", stack.name,
		  link->mtu, mtu);
	stack_bring_up(&stack, mtu);
}

/* The kernel takes the link-local address away when the interface goes down. */
static void follow_stack(void)
{
	static bool was_up, has_warned;
	struct ipoib_prefix addresses[IPOIB_MAX_ADDRESSES];
	struct link_state link;
	size_t count;

	stack_take_changes(&stack);
	link = stack_link_state(&stack);
	limit_mtu(&link);
	if (link.is_up && !was_up)
		stack_add_address(&stack, &link_local);
	was_up = link.is_up;
	count = link.is_up ? stack_addresses(&stack, addresses) : 0;
	warn_of_excess(count, ARRAY_SIZE(addresses), "addresses", &has_warned);
	ipoib_set_addresses(&core, addresses, count, clock_now_ns());
	follow_groups();
	tell_agent();
}

/* The interface identifier is the port's GUID, with its "u" bit set (RFC 4391, section 8). */
static void note_link_local(const struct in6_addr *gid)
{
	link_local = (struct ipoib_prefix){ .address.s6_addr = { 0xfe, 0x80 }, .length = 64 };
	memcpy(link_local.address.s6_addr + 8, gid->s6_addr + 8, 8);
	link_local.address.s6_addr[8] |= 2;
}

static void follow_port(void)
{
	static enum readiness reported;
	struct ipoib_address self;
	enum readiness readiness = adapter_prepare(&adapter, core.pkey, &self);

	note_link_local(&self.gid);
	if (readiness == PORT_IS_READY) {
		ipoib_start(&core, &self, clock_now_ns());
	} else {
		ipoib_stop(&core);
		stack_set_carrier(&stack, false);
		is_reported_up = false;
	}
	if (readiness == PORT_IS_INACTIVE && readiness != reported)
		printf("%s waits for the port to be active\n", stack.name);
	if (readiness == PORT_LACKS_PKEY && readiness != reported)
		printf("%s waits for the subnet manager to put the port in partition 0x%04x\n",
		       stack.name, core.pkey);
	reported = readiness;
}

static void report(void)
{
	if (core.refusal && core.refusal != reported_refusal) {
		printf("%s waits for the broadcast group of partition 0x%04x: the subnet "
		       "administrator refuses it with status 0x%04x\n",
		       stack.name, core.pkey, core.refusal);
		stack_set_carrier(&stack, false);
		is_reported_up = false;
	}
	reported_refusal = core.refusal;
	if (is_reported_up || !ipoib_is_settled(&core))
		return;
	/* The kernel's notice of the interface coming up may not have been read yet. */
	follow_stack();
	is_reported_up = ipoib_is_settled(&core);
	if (is_reported_up)
		printf("%s is ready on host %s: qp 0x%x, LID %u, MTU %zu\n", stack.name,
		       settings.host.name, core.self.qpn, adapter.port.lid, mtu);
}

/* Returns whether there may be more. */
static bool read_host(uint64_t now_ns)
{
	static uint8_t packet[IPOIB_MAX_MTU + 1];
	int count = 0;

	for (; count < BATCH && adapter_has_room(&adapter); count++) {
		ssize_t size = sys_read(stack.tun, packet, sizeof(packet));

		if (size == -EAGAIN)
			break;
		if (size < 0)
			die("%s has been deleted", stack.name);
		if (ip_is_about_groups(packet, (size_t)size))
			follow_groups();
		ipoib_transmit(&core, packet, (size_t)size, now_ns);
	}
	return count;
}

/* Returns how long to wait for more, in milliseconds. */
static int move_packets(void)
{
	uint64_t now_ns = clock_now_ns(), deadline_ns;
	bool is_busy = adapter_poll(&adapter, &core, now_ns);

	is_busy |= read_host(now_ns);
	if (!is_busy) {
		adapter_arm(&adapter);
		is_busy = adapter_poll(&adapter, &core, now_ns);
	}
	deadline_ns = ipoib_tick(&core, now_ns);
	if (is_busy || adapter.has_failed)
		return 0;
	return deadline_ns == NEVER ? -1 : (int)((deadline_ns - now_ns) / NS_PER_MS + 1);
}

/* The agent sends nothing unasked, so a readable socket means that it has gone. */
static void take_control(const struct pollfd *sources)
{
	struct mad answer;

	if (sources[SOURCE_AGENT].revents)
		die("the agent of fabric '%s' has gone", settings.fabric);
	if ((sources[SOURCE_EVENTS].revents || adapter.has_failed) && adapter_take_events(&adapter))
		follow_port();
	while (sources[SOURCE_ANSWERS].revents && adapter_take_answer(&adapter, &answer))
		ipoib_take_answer(&core, &answer, clock_now_ns());
	if (sources[SOURCE_CHANGES].revents)
		follow_stack();
	report();
}

static void serve(int signals)
{
	struct pollfd sources[SOURCE_COUNT] = {
		[SOURCE_COMPLETIONS] = { adapter.channel->fd, POLLIN, 0 },
		[SOURCE_ANSWERS] = { adapter_answer_fd(&adapter), POLLIN, 0 },
		[SOURCE_EVENTS] = { adapter.context->async_fd, POLLIN, 0 },
		[SOURCE_CHANGES] = { stack_changes_fd(&stack), POLLIN, 0 },
		[SOURCE_AGENT] = { agent.socket.fd, POLLIN, 0 },
		[SOURCE_SIGNALS] = { signals, POLLIN, 0 },
	};

	while (!sources[SOURCE_SIGNALS].revents) {
		int timeout_ms;

		take_control(sources);
		timeout_ms = move_packets();
		/* With a full send queue, packets wait in the kernel's. */
		sources[SOURCE_HOST] =
			(struct pollfd){ adapter_has_room(&adapter) ? stack.tun : -1, POLLIN, 0 };
		if (poll(sources, SOURCE_COUNT, timeout_ms) < 0 && errno != EINTR)
			must(errno, "poll");
	}
}

static void add_addresses(char **texts)
{
	for (; *texts; texts++) {
		struct ipoib_prefix prefix;
		int error = prefix_parse(*texts, &prefix) ? stack_add_address(&stack, &prefix) :
							    -EINVAL;

		if (error)
			die("cannot give %s the address %s: %s", stack.name, *texts,
			    error == -EACCES ? "IPv6 is disabled" : strerror(-error));
	}
}

int main(int argc, char **argv)
{
	static const struct ipoib_ops ops = {
		send_datagram, deliver, ask, attach, link_up, next_hop
	};
	int signals;

	die_prefix = "verbena: ";
	if (argc < ARGUMENT_ADDRESSES || settings_from_environment(&settings))
		die("run this as `verbena ipoib`");
	setvbuf(stdout, NULL, _IOLBF, 0);
	signals = stop_signals_open();
	must(signals < 0 ? -signals : 0, "signalfd");
	ipoib_init(&core, &ops, (uint16_t)strtoul(argv[ARGUMENT_PKEY], NULL, 16));
	stack_open(&stack, argv[ARGUMENT_NAME]);
	add_addresses(argv + ARGUMENT_ADDRESSES);
	if (client_connect_or_start(&agent, &settings))
		return EXIT_FAILURE;
	tell_agent();
	adapter_open(&adapter);
	follow_port();

	serve(signals);

	ipoib_leave(&core);
	adapter_close(&adapter);
	return EXIT_SUCCESS;
}
