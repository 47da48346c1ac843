/* Man pages, from the tables that --help prints. */
#pragma once

#include "cli/cli.h"

/* The command as a whole. */
struct overview {
	const char *description;
	const char *examples;
	const struct command *const *commands;
	size_t command_count;
};

/*
 * Writes verbena.1, and verbena-NAME.1 for each subcommand, in @directory, which it creates if need
 * be. Prints the cause of a failure.
 */
bool man_pages_write(const struct overview *overview, const char *directory);
