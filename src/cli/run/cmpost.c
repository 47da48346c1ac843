/* `verbena cmpost`: its options. The work is done on the adapter, by the program in cmpost/. */
#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/number.h"
#include "cli/cli.h"
#include "cli/run/launch.h"
#include "tools/cmpost/parameters.h"

#define GUID_DIGITS 16

static uint64_t parameters[PARAMETER_TOTAL] = {
	[PARAMETER_CONNECTIONS] = 1, [PARAMETER_SIZE] = 200,	   [PARAMETER_COUNT] = 10,
	[PARAMETER_CM_TIMEOUT] = 20, [PARAMETER_SERVICE] = 0x1000,
};

#define NUMBER_SETTER(function, parameter, least, most, accepted)                             \
	static const char *function(const char *value)                                        \
	{                                                                                     \
		return parse_number(value, least, most, &parameters[parameter]) ? NULL :      \
										  (accepted); \
	}

NUMBER_SETTER(set_connections, PARAMETER_CONNECTIONS, 1, 250000, "a number in the range 1-250000")
NUMBER_SETTER(set_size, PARAMETER_SIZE, 0, 1 << 30, "a number of bytes in the range 0-1073741824")
NUMBER_SETTER(set_count, PARAMETER_COUNT, 0, UINT32_MAX, "a number in the range 0-4294967295")
NUMBER_SETTER(set_cm_timeout, PARAMETER_CM_TIMEOUT, 0, 31,
	      "an exponent in the range 0-31, for 4.096 us times two to that power")
NUMBER_SETTER(set_service, PARAMETER_SERVICE, 1, UINT64_MAX, "a 64-bit number other than 0")
NUMBER_SETTER(set_lid, PARAMETER_LID, 1, 0xbfff, "a LID in the range 1-49151")

static const char *set_client(const char *value)
{
	parameters[PARAMETER_IS_CLIENT] = true;
	return NULL;
}

/* As any of the tools prints it: 0x0002c90300001234, 0002c90300001234 or 0002:c903:0000:1234. */
static const char *set_guid(const char *value)
{
	static const char accepted[] = "a port GUID of up to 16 hexadecimal digits";
	char digits[GUID_DIGITS + 1] = "";
	size_t count = 0;

	for (value += strncasecmp(value, "0x", 2) ? 0 : 2; *value; value++) {
		if (*value == ':')
			continue;
		if (!isxdigit((unsigned char)*value) || count == GUID_DIGITS)
			return accepted;
		digits[count++] = *value;
	}
	parameters[PARAMETER_GUID] = strtoull(digits, NULL, 16);
	return parameters[PARAMETER_GUID] ? NULL : accepted;
}

static const char *set_address(const char *value)
{
	struct in_addr address;

	if (inet_pton(AF_INET, value, &address) != 1 || !address.s_addr)
		return "a host's IPv4 address, as `verbena status` shows it";
	parameters[PARAMETER_ADDRESS] = address.s_addr;
	return NULL;
}

static bool check_target(void)
{
	bool by_port = parameters[PARAMETER_LID] || parameters[PARAMETER_GUID];
	bool by_address = parameters[PARAMETER_ADDRESS];

	if (!parameters[PARAMETER_IS_CLIENT]) {
		if (by_port || by_address)
			log_error("--lid, --guid and --address are for a client; add -c");
		return !by_port && !by_address;
	}
	if (by_address ? !by_port : parameters[PARAMETER_GUID])
		return true;
	log_error(
		"a client needs either -l LID -g GUID or -a ADDRESS; `verbena status` shows them");
	return false;
}

static int run_cmpost(const struct settings *settings, char **operands)
{
	static char program[] = CMPOST_PROGRAM;
	char texts[PARAMETER_TOTAL][sizeof("18446744073709551615")];
	char *arguments[PARAMETER_TOTAL + 2] = { program };

	if (!check_target())
		return EXIT_USAGE;
	for (int i = 0; i < PARAMETER_TOTAL; i++) {
		snprintf(texts[i], sizeof(texts[i]), "%" PRIu64, parameters[i]);
		arguments[i + 1] = texts[i];
	}
	return launch_exec_part(settings, arguments);
}

static const struct command_option options[] = {
	{ "client", 'c', NULL, "be the client", set_client },
	{ "connections", 'n', "N", "how many to make, or to serve (default: 1)", set_connections },
	{ "lid", 'l', "LID", "the server's LID", set_lid },
	{ "guid", 'g', "GUID", "the server's port GUID", set_guid },
	{ "address", 'a', "ADDRESS", "or its IPv4 address", set_address },
	{ "size", 0, "BYTES", "of each message (default: 200)", set_size },
	{ "count", 0, "N", "messages on each connection (default: 10)", set_count },
	{ "cm-timeout", 0, "EXPONENT", "for each CM message, 0-31 (default: 20, or 4.3 s)",
	  set_cm_timeout },
	{ "service", 0, "ID", "the service ID (default: 4096)", set_service },
	{ 0 },
};

const struct command cmpost_command = {
	.name = "cmpost",
	.summary = "stress the connection manager",
	.description =
		"Makes many connections through libibcm, has the server echo messages on each, checks\n"
		"every byte and disconnects. The client's --size, --count and --cm-timeout hold for\n"
		"both ends. Each exits with 0 only if everything arrived and closed cleanly.\n",
	.examples = "  verbena cmpost -n 1024 &\n"
		    "  verbena wait --listen 4096\n"
		    "  verbena cmpost -c -n 1024 -a 127.0.0.1\n",
	.settings = TAKES_ALL_SETTINGS,
	.options = options,
	.run = run_cmpost,
};
