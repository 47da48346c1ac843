/* `verbena agent` and `verbena down`: starting and stopping a fabric's agent by hand. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/agent.h"
#include "agent/base/run_dir.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/cli.h"
#include "control/client/client.h"

static void announce_ready(void)
{
	puts("ready");
	fflush(stdout);
}

static int serve_in_foreground(const struct settings *settings, char **operands)
{
	const struct agent_options options = { .ready = announce_ready };
	int error = agent_run(settings, &options);

	if (error == -EBUSY)
		log_error("fabric '%s' already has an agent, which `verbena down` stops",
			  settings->fabric);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command agent_command = {
	.name = "agent",
	.summary = "run a fabric's agent in the foreground",
	.description =
		"The first program in a fabric starts its agent, which leaves when it is idle.\n"
		"This one stays, with its counters, until `verbena down`, SIGINT, SIGTERM or\n"
		"SIGHUP. It prints \"ready\" once programs can join.\n",
	.examples = "  verbena agent &\n"
		    "  VERBENA_DIR=/shared/volume verbena agent --fabric ci\n",
	.settings = TAKES_FABRIC,
	.run = serve_in_foreground,
};

/* An agent that was killed has left its socket behind, in a directory that nobody holds. */
static void remove_remains(const struct settings *settings)
{
	char directory[PATH_MAX];
	char socket[PATH_MAX + sizeof(AGENT_SOCKET)];
	struct run_dir run_dir;

	settings_fabric_directory(settings, directory);
	snprintf(socket, sizeof(socket), "%s/" AGENT_SOCKET, directory);
	if (!access(socket, F_OK) && !run_dir_claim(&run_dir, settings))
		run_dir_release(&run_dir);
}

static int stop_agent(struct client *client, const char *fabric)
{
	uint64_t deadline_ns = clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S;
	struct down_reply reply;
	struct message message;
	int error;

	message_init(&message, REQUEST_DOWN, NULL, 0);
	error = client_call(client, &message, sizeof(reply), 0);
	if (error == -ENOTCONN)
		return 0;
	if (error) {
		log_error("cannot stop fabric '%s': %s", fabric, message.body);
		return error;
	}
	memcpy(&reply, message.body, sizeof(reply));
	if (reply.processes)
		log_error("fabric '%s' is down; %u of its processes still run, but can reach no "
			  "new peer",
			  fabric, reply.processes);
	if (sys_wait_fd(client->socket.fd, POLLIN, deadline_ns) > 0)
		return 0;
	log_error("the agent of fabric '%s' has not left after %d seconds", fabric,
		  AGENT_PATIENCE_S);
	return -ETIMEDOUT;
}

static int bring_down(const struct settings *settings, char **operands)
{
	struct client client;
	int error = client_connect(&client, settings);

	if (error == -ENOENT) {
		remove_remains(settings);
		return EXIT_SUCCESS;
	}
	if (!error)
		error = stop_agent(&client, settings->fabric);
	client_close(&client);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command down_command = {
	.name = "down",
	.summary = "stop a fabric's agent",
	.description =
		"Stops the agent, if there is one, and returns when its directory is gone. It ends\n"
		"no program.\n",
	.examples = "  verbena down\n"
		    "  verbena down --fabric ci\n",
	.settings = TAKES_FABRIC,
	.run = bring_down,
};
