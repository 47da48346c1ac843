/* `verbena run` and `verbena env`: two ways to give a program the adapter. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/doctor/elf.h"
#include "cli/run/check_setup.h"
#include "cli/run/launch.h"
#include "cli/run/supervise.h"

static const struct command_option run_options[] = { VERDICT_OPTIONS, { 0 } };

static int exec_command(const struct settings *settings, void *argument)
{
	char **command = argument;

	warn_if_unserved(command[0]);
	return launch_exec(settings, command);
}

static int run(const struct settings *settings, char **command)
{
	return (verdict_is_wanted() ? supervise_job : become_job)(settings, exec_command, command);
}

const struct command run_command = {
	.name = "run",
	.summary = "run a program on the adapter",
	.operands = "[--] COMMAND...",
	.description =
		"Runs COMMAND, and all that it starts, with the RDMA device verbena0. The exit\n"
		"status and the signals are COMMAND's.\n",
	.examples = "  verbena run -- ibv_devinfo\n"
		    "  verbena run --host server -- ib_write_bw &\n"
		    "  verbena run --host client -- ib_write_bw localhost\n"
		    "  verbena run --fabric job-17 --check --error-exitcode 9 -- ctest\n"
		    "  verbena run --require-traffic -- mpirun -n 4 ./app\n"
		    "  verbena run --profile connectx6 --pcap run.pcapng -- ./my-test\n"
		    "  verbena run --fault drop=1%,reorder=1% --seed 7 -- ./my-test\n",
	.max_operands = OPERANDS_ARE_A_COMMAND,
	.settings = TAKES_ALL_SETTINGS,
	.options = run_options,
	.run = run,
};

static int print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
	return 0;
}

static int print_exports(const struct settings *settings, char **operands)
{
	if (checking_prepare(false))
		return EXIT_USAGE;
	return launch_describe(settings, print_export) ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command env_command = {
	.name = "env",
	.summary = "print the same settings as shell exports",
	.description =
		"Prints what `verbena run` would put in the environment, as commands for a POSIX\n"
		"shell. After them, every program that the shell starts has the adapter.\n",
	.examples = "  eval \"$(verbena env)\"\n"
		    "  eval \"$(verbena env --fabric ci --host node1)\" && gdb ./server\n",
	.settings = TAKES_ALL_SETTINGS,
	.run = print_exports,
};
