#include <stdlib.h>

#include "cli/cli.h"
#include "cli/doctor/elf.h"
#include "cli/doctor/probe.h"

static int examine(const struct settings *settings, char **operands)
{
	bool healthy = operands[0] ? inspect_program(operands[0]) : probe_machine(settings);

	return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "check this machine, or whether a program can be served",
	.operands = "[PROGRAM]",
	.description =
		"Tries each thing that the adapter needs, up to a transfer between two processes.\n"
		"With PROGRAM, says whether that program will load the adapter, without running\n"
		"it. The exit status is 1 if a line says FAIL.\n",
	.examples = "  verbena doctor\n"
		    "  verbena doctor --direct-copy on\n"
		    "  verbena doctor ./my-server\n",
	.max_operands = 1,
	.settings = TAKES_ALL_SETTINGS & ~TAKES_PROFILE,
	.run = examine,
};
