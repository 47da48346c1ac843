/* The verbena command: what a subcommand is, and the list of them. */
#pragma once

#include "control/settings/settings.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE. The last three are those of env(1) and the shells. */
enum {
	EXIT_USAGE = 2,
	EXIT_CANNOT_LAUNCH = 125,
	EXIT_NOT_EXECUTABLE = 126,
	EXIT_NOT_FOUND = 127,
};

/* An option of one subcommand. */
struct command_option {
	const char *name; /* Without its dashes. */
	char letter; /* Its short form, or 0. */
	/*
	 * What the help calls its value, or NULL if it takes none. One like "[=X]" is "on" if left
	 * out.
	 */
	const char *value;
	const char *help;
	/* Returns NULL, or a phrase that says what it accepts. */
	const char *(*set)(const char *value);
};

/* The options that several subcommands share. Each stands for an environment variable. */
enum {
	TAKES_FABRIC = 1 << 0,
	TAKES_HOST = 1 << 1,
	TAKES_DIRECT_COPY = 1 << 2,
	TAKES_PCAP = 1 << 5,
	TAKES_PROFILE = 1 << 7,
	TAKES_CHECK = 1 << 8,
	TAKES_FAULT = 1 << 9,
	TAKES_ALL_SETTINGS = ~0,
};

/* For `max_operands`: the first operand starts a command line, and ends the options. */
#define OPERANDS_ARE_A_COMMAND (-1)
#define OPERANDS_MAY_BE_A_COMMAND (-2)

struct command {
	const char *name;
	const char *summary;
	const char *operands; /* As the usage line shows them, or NULL. */
	const char *description;
	const char *examples;
	int max_operands;
	int settings; /* TAKES_* */
	bool keeps_profile; /* It takes none, but may itself run under `verbena run --profile`. */
	const struct command_option *options; /* Ends with an empty entry. May be NULL. */
	/* Returns the exit status. @operands ends with NULL. The environment has @settings too. */
	int (*run)(const struct settings *settings, char **operands);
};

extern const struct command agent_command;
extern const struct command cluster_command;
extern const struct command cmpost_command;
extern const struct command demo_command;
extern const struct command doctor_command;
extern const struct command down_command;
extern const struct command env_command;
extern const struct command explain_command;
extern const struct command explore_command;
extern const struct command fault_command;
extern const struct command ipoib_command;
extern const struct command profiles_command;
extern const struct command report_command;
extern const struct command run_command;
extern const struct command snapshot_command;
extern const struct command status_command;
extern const struct command top_command;
extern const struct command wait_command;
