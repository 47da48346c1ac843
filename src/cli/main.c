#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/append.h"
#include "base/log.h"
#include "cli/cluster/ssh.h"
#include "cli/man_pages.h"
#include "cli/options.h"
#include "cli/profiles/load.h"

/* In the order of the help text. */
/* clang-format off */
static const struct command *const commands[] = {
	&run_command,
	&env_command,
	&cluster_command,
	&explore_command,
	&demo_command,
	&doctor_command,
	&explain_command,
	&report_command,
	&status_command,
	&top_command,
	&wait_command,
	&fault_command,
	&profiles_command,
	&snapshot_command,
	&cmpost_command,
	&ipoib_command,
	&agent_command,
	&down_command,
};
/* clang-format on */

static const struct overview overview = {
	.description =
		"An RDMA adapter in software. It runs unmodified programs with no hardware,\n"
		"kernel module or root.\n",
	.examples = "  verbena demo\n"
		    "  verbena run -- ibv_devinfo\n"
		    "  verbena run --help\n",
	.commands = commands,
	.command_count = ARRAY_SIZE(commands),
};

static void print_help(FILE *stream)
{
	fprintf(stream,
		"Usage: verbena SUBCOMMAND [OPTIONS] ...\n"
		"       verbena --help | --version | --man-pages DIRECTORY\n"
		"\n%s\nSubcommands:\n",
		overview.description);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
	fprintf(stream, "\nExamples:\n%s", overview.examples);
}

static int write_man_pages(char **operands)
{
	if (!operands[0] || operands[1]) {
		log_error("--man-pages takes one directory");
		return EXIT_USAGE;
	}
	return man_pages_write(&overview, operands[0]) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct command *find_command(const char *name)
{
	char names[LOG_LINE_MAX] = "";

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(name, commands[i]->name))
			return commands[i];
		append_item(names, sizeof(names), "%s", commands[i]->name);
	}
	log_error("'%.100s' is no subcommand; start with one of %s", name, names);
	return NULL;
}

static int invoke(const struct command *command, char **arguments)
{
	enum parse_result result = options_parse(command, arguments);
	struct settings settings;

	if (result == PARSE_HELP) {
		options_print_help(command);
		return EXIT_SUCCESS;
	}
	if (result == PARSE_FAILED ||
	    profile_resolve_variable(command->settings & TAKES_PROFILE || command->keeps_profile) ||
	    settings_from_environment(&settings))
		return EXIT_USAGE;
	return command->run(&settings, arguments);
}

static int dispatch(const char *first, char **rest)
{
	bool wants_help =
		!strcmp(first, "--help") || !strcmp(first, "-h") || !strcmp(first, "help");
	const struct command *command;

	if (!strcmp(first, "--version")) {
		puts("verbena " VERBENA_VERSION);
		return EXIT_SUCCESS;
	}
	if (!strcmp(first, "--man-pages"))
		return write_man_pages(rest);
	if (wants_help && !rest[0]) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}
	command = find_command(wants_help ? rest[0] : first);
	if (!command)
		return EXIT_USAGE;
	if (!wants_help)
		return invoke(command, rest);
	options_print_help(command);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	int status;

	if (argc && !strcmp(basename(argv[0]), "ssh"))
		return ssh_main(argc, argv);
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	status = dispatch(argv[1], argv + 2);
	if (fflush(stdout) || ferror(stdout)) {
		log_error("cannot write the output: %s", strerror(errno));
		return status ? status : EXIT_FAILURE;
	}
	return status;
}
