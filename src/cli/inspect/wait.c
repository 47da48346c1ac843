/* `verbena wait`: lets a script start a client as soon as its server is there. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/number.h"
#include "base/shm.h"
#include "cli/cli.h"
#include "cli/inspect/status/snapshot.h"

#define FIRST_PAUSE_NS NS_PER_MS
#define LONGEST_PAUSE_NS (20 * NS_PER_MS)

static uint64_t wanted;
static uint64_t timeout_s = 60;
static const char *host_name;

static bool is_wanted(const struct fabric_status *status, const struct listener_status *listener)
{
	if (host_name && strcmp(host_name, status->hosts[listener->host].spec.name) != 0)
		return false;
	if (listener->family)
		return listener->port == wanted;
	return (wanted & listener->service_mask) == listener->service_id;
}

/* Returns 1 or 0, or -1 after saying why it cannot tell. */
static int is_listening(const struct settings *settings)
{
	const struct fabric_status *status = status_fetch(settings);
	bool found = false;

	if (!status)
		return -1;
	for (uint32_t i = 0; !found && i < status->listener_count; i++)
		found = is_wanted(status, &status->listeners[i]);
	pages_free(status, sizeof(*status));
	return found;
}

static int run_wait(const struct settings *settings, char **operands)
{
	uint64_t deadline_ns = clock_now_ns() + timeout_s * NS_PER_S;
	uint64_t pause_ns = FIRST_PAUSE_NS;
	int found;

	if (!wanted) {
		log_error("wait needs --listen PORT");
		return EXIT_USAGE;
	}
	while (!(found = is_listening(settings)) && clock_now_ns() < deadline_ns) {
		sys_sleep(pause_ns);
		pause_ns = min_u64(pause_ns + FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
	}
	if (!found)
		log_error("nothing listens on RDMA port %" PRIu64 " in fabric '%s' after %" PRIu64
			  " s",
			  wanted, settings->fabric, timeout_s);
	return found > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const char *set_listen(const char *value)
{
	return parse_number(value, 1, UINT64_MAX, &wanted) ?
		       NULL :
		       "a port in the range 1-65535, or a libibcm service ID";
}

static const char *set_timeout(const char *value)
{
	return parse_number(value, 0, UINT32_MAX, &timeout_s) ? NULL : "a whole number of seconds";
}

static const char *set_host(const char *value)
{
	host_name = value;
	return name_is_valid(value) ? NULL : "a host's name";
}

static const struct command_option options[] = {
	{ "listen", 0, "PORT", "an rdma_cm port, or a libibcm service ID", set_listen },
	{ "host", 0, "NAME", "count only a listener on this host", set_host },
	{ "timeout", 0, "SECONDS", "fail after this long (default: 60)", set_timeout },
	{ 0 },
};

const struct command wait_command = {
	.name = "wait",
	.summary = "return when a server is listening",
	.description =
		"Returns as soon as a program in the fabric listens on PORT, in any of rdma_cm's port\n"
		"spaces. It knows nothing of TCP sockets, and starts no agent.\n",
	.examples = "  verbena run -- rping -s -p 7174 -C 10 &\n"
		    "  verbena wait --listen 7174\n"
		    "  verbena run -- rping -c -a 127.0.0.1 -p 7174 -C 10\n",
	.settings = TAKES_FABRIC,
	.options = options,
	.run = run_wait,
};
