/* A subcommand's options: parsing them, and describing them. */
#pragma once

#include "base/number.h"
#include "cli/cli.h"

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

/* The environment variable of shared option number @index, or NULL after the last. */
const char *options_variable(size_t index);

/* Whether the command line had a shared option with this TAKES_* @flag. */
bool options_were_given(int flag);
