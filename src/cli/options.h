/* A subcommand's options: parsing them, and describing them. */
#pragma once

#include "base/number.h"
#include "cli/cli.h"

#define MAX_OPTIONS 48

/* All the options of one command. A shared one has no `set` of its own. */
struct option_list {
	const struct command_option *at[MAX_OPTIONS + 1]; /* Ends with NULL. */
};

/* As in "-n, --connections N". */
struct option_spelling {
	char bytes[80];
};

enum parse_result {
	PARSE_RUN,
	PARSE_HELP,
	PARSE_FAILED, /* One line has said why. */
};

/*
 * Applies the options in @arguments, which ends with NULL, and leaves only the operands there. A
 * shared option is put in the environment.
 */
enum parse_result options_parse(const struct command *command, char **arguments);

void options_print_help(const struct command *command);

struct option_list options_of(const struct command *command);
struct option_spelling option_spelling(const struct command_option *option);

/* The environment variable that a shared @option stands for, or NULL for any other. */
const char *option_variable(const struct command_option *option);

/* The environment variable of shared option number @index, or NULL after the last. */
const char *options_variable(size_t index);

/* Whether the command line had a shared option with this TAKES_* @flag. */
bool options_were_given(int flag);
