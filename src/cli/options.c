#include "cli/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/append.h"
#include "base/log.h"

/* Whether the file is any good shows when the command is about to run. */
static const char *accept_path(struct settings *settings, const char *value)
{
	return *value ? NULL : "the path of a file";
}

static const struct setting {
	int flag;
	const char *variable;
	const char *(*set)(struct settings *settings, const char *value);
	struct command_option option;
} shared[] = {
	{ TAKES_FABRIC,
	  ENV_FABRIC,
	  settings_set_fabric,
	  { .name = "fabric",
	    .value = "NAME",
	    .help = "separate fabrics never meet (default: " DEFAULT_NAME ")" } },
	{ TAKES_HOST,
	  ENV_HOST,
	  settings_set_host,
	  { .name = "host",
	    .value = "NAME[=ADDRESS]",
	    .help = "be a host with its own GUID, LID, GID and address" } },
	{ TAKES_DIRECT_COPY,
	  ENV_DIRECT_COPY,
	  settings_set_direct_copy,
	  { .name = "direct-copy",
	    .value = "auto|on|off",
	    .help = "only \"on\" relaxes Yama (default: auto)" } },
	{ TAKES_PCAP,
	  ENV_PCAP,
	  settings_set_pcap,
	  { .name = "pcap", .value = "FILE", .help = "record every packet, for Wireshark" } },
	{ TAKES_HOST,
	  ENV_ROCE,
	  settings_set_roce,
	  { .name = "roce", .value = "ADDRESS", .help = "speak RoCEv2 at this local IP address" } },
	{ TAKES_PROFILE,
	  ENV_PROFILE,
	  accept_path,
	  { .name = "profile",
	    .value = "NAME|FILE",
	    .help = "be an adapter that `verbena profiles` lists" } },
	{ TAKES_PROFILE,
	  ENV_DEVICES,
	  settings_set_devices,
	  { .name = "devices",
	    .value = "N",
	    .help = "have N adapters, up to 16 (default: the profile's)" } },
	{ TAKES_CHECK,
	  ENV_CHECK,
	  settings_set_check,
	  { .name = "check",
	    .value = "[=pedantic|races]",
	    .help = "report mistakes, and also hazards or races" } },
	{ TAKES_CHECK,
	  ENV_REPORT,
	  accept_path,
	  { .name = "report",
	    .value = "FILE",
	    .help = "append the checker's findings as JSON Lines" } },
	{ TAKES_CHECK,
	  ENV_SUPPRESS,
	  accept_path,
	  { .name = "suppress",
	    .value = "FILE",
	    .help = "silence findings by rule and function" } },
	{ TAKES_FAULT,
	  ENV_FAULT,
	  settings_set_fault,
	  { .name = "fault",
	    .value = "SPEC",
	    .help = "inject faults: drop=1%, ibv_reg_mr=ENOMEM@3, lazy" } },
	{ TAKES_FAULT,
	  ENV_SEED,
	  settings_set_seed,
	  { .name = "seed", .value = "N", .help = "repeat the faults of an earlier run" } },
};

static int given_settings;

static const struct command_option help_option = {
	.name = "help",
	.letter = 'h',
	.help = "show this text",
};

struct option_list options_of(const struct command *command)
{
	struct option_list list = { 0 };
	size_t count = 0;

	for (const struct command_option *own = command->options; own && own->name; own++)
		list.at[count++] = own;
	for (size_t i = 0; i < ARRAY_SIZE(shared); i++) {
		if (command->settings & shared[i].flag)
			list.at[count++] = &shared[i].option;
	}
	list.at[count] = &help_option;
	return list;
}

const char *options_variable(size_t index)
{
	return index < ARRAY_SIZE(shared) ? shared[index].variable : NULL;
}

const char *option_variable(const struct command_option *option)
{
	if (option->set || option == &help_option)
		return NULL;
	return container_of(option, struct setting, option)->variable;
}

static bool has_optional_value(const struct command_option *option)
{
	return option->value && option->value[0] == '[';
}

bool options_were_given(int flag)
{
	return given_settings & flag;
}

/* Whether @word is --name, --name=VALUE, -l or -lVALUE. Points @value at VALUE, or at NULL. */
static bool spells(const char *word, const struct command_option *option, const char **value)
{
	size_t length = strlen(option->name);
	const char *rest = word + 2;

	if (word[1] != '-') {
		*value = *rest ? rest : NULL;
		return word[1] == option->letter;
	}
	if (strncmp(rest, option->name, length) != 0)
		return false;
	*value = rest[length] ? rest + length + 1 : NULL;
	return !rest[length] || rest[length] == '=';
}

static const struct command_option *find(const struct command *command, const char *word,
					 const char **value)
{
	struct option_list list = options_of(command);
	char names[LOG_LINE_MAX] = "";

	for (size_t i = 0; list.at[i]; i++) {
		if (spells(word, list.at[i], value))
			return list.at[i];
		append_item(names, sizeof(names), "--%s", list.at[i]->name);
	}
	log_error("%s has no option '%.100s'; it takes %s", command->name, word, names);
	return NULL;
}

/* A second --fault adds to the first, where any other option would replace it. */
static int export_setting(const struct setting *setting, const char *value)
{
	static bool has_fault;
	bool is_fault = setting->set == settings_set_fault;
	char *both = NULL;
	int error;

	if (is_fault && has_fault && asprintf(&both, "%s,%s", getenv(ENV_FAULT), value) < 0)
		return -1;
	has_fault |= is_fault;
	error = setenv(setting->variable, both ? both : value, 1);
	free(both);
	return error;
}

static const char *set_shared(const struct command_option *option, const char *value)
{
	const struct setting *setting = container_of(option, struct setting, option);
	struct settings trial;
	const char *accepted;

	given_settings |= setting->flag;
	settings_init(&trial);
	accepted = setting->set(&trial, value);
	if (!accepted && export_setting(setting, value))
		return "a value that fits in memory";
	return accepted;
}

static bool apply(const struct command_option *option, const char *value)
{
	const char *accepted;

	if (option->value && !value) {
		log_error("--%s needs a value: %s", option->name, option->value);
		return false;
	}
	if (!option->value && value) {
		log_error("--%s takes no value, but was given '%.100s'", option->name, value);
		return false;
	}
	if (!value)
		value = "";
	accepted = option->set ? option->set(value) : set_shared(option, value);
	if (accepted)
		log_error("--%s is '%.100s', but takes %s", option->name, value, accepted);
	return !accepted;
}

static bool check_operands(const struct command *command, char **operands, int count)
{
	if (command->max_operands == OPERANDS_MAY_BE_A_COMMAND)
		return true;
	if (command->max_operands == OPERANDS_ARE_A_COMMAND) {
		if (!count)
			log_error("%s needs a command, as in: verbena %s -- ibv_devinfo",
				  command->name, command->name);
		return count > 0;
	}
	if (count > command->max_operands)
		log_error("%s does not expect '%.100s'; see `verbena %s --help`", command->name,
			  operands[command->max_operands], command->name);
	return count <= command->max_operands;
}

enum parse_result options_parse(const struct command *command, char **arguments)
{
	bool options_ended = false;
	int count = 0;

	for (char **next = arguments; *next;) {
		const struct command_option *option;
		const char *value;
		char *word = *next++;

		if (options_ended || word[0] != '-' || !word[1]) {
			arguments[count++] = word;
			options_ended |= command->max_operands < 0;
			continue;
		}
		if (!strcmp(word, "--")) {
			options_ended = true;
			continue;
		}
		option = find(command, word, &value);
		if (option == &help_option)
			return PARSE_HELP;
		if (option && has_optional_value(option) && !value)
			value = "on";
		if (option && option->value && !value && *next)
			value = *next++;
		if (!option || !apply(option, value))
			return PARSE_FAILED;
	}
	arguments[count] = NULL;
	return check_operands(command, arguments, count) ? PARSE_RUN : PARSE_FAILED;
}

struct option_spelling option_spelling(const struct command_option *option)
{
	char letter[sizeof("-x, ")] = "";
	struct option_spelling spelling;

	if (option->letter)
		snprintf(letter, sizeof(letter), "-%c, ", option->letter);
	snprintf(spelling.bytes, sizeof(spelling.bytes), "%s--%s%s%s", letter, option->name,
		 option->value && !has_optional_value(option) ? " " : "",
		 option->value ? option->value : "");
	return spelling;
}

void options_print_help(const struct command *command)
{
	struct option_list list = options_of(command);

	printf("Usage: verbena %s [OPTIONS]%s%s\n\n%s\nOptions:\n", command->name,
	       command->operands ? " " : "", command->operands ? command->operands : "",
	       command->description);
	for (size_t i = 0; list.at[i]; i++)
		printf("  %-26s %s\n", option_spelling(list.at[i]).bytes, list.at[i]->help);
	printf("\nExamples:\n%s", command->examples);
}
