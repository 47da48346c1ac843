#include "cli/cli.h"
#include "cli/run/launch.h"

static int run_demo(const struct settings *settings, char **operands)
{
	static char program[] = DEMO_PROGRAM;

	return launch_exec_part(settings, (char *[]){ program, NULL });
}

const struct command demo_command = {
	.name = "demo",
	.summary = "move checked data between two processes, and time it",
	.description =
		"Runs an ordinary libibverbs program as two processes on two simulated hosts. They\n"
		"exchange SENDs, RDMA WRITEs, RDMA READs and atomics, and check every byte. Then\n"
		"they make a mistake, which the checker explains.\n",
	.examples = "  verbena demo\n"
		    "  verbena demo --direct-copy off\n",
	.settings = TAKES_FABRIC | TAKES_DIRECT_COPY,
	.run = run_demo,
};
