/* `verbena ipoib`: its options. The work is done on the adapter, by the program in ipoib/. */
#include <ctype.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/options.h"
#include "cli/run/launch.h"
#include "tools/ipoib/arguments.h"
#include "wire/pkey.h"

/* The kernel puts in the first number that is free. */
static char name[IF_NAMESIZE] = "ib%d";
static uint16_t pkey = DEFAULT_PKEY;

static const char *set_name(const char *value)
{
	if (!name_is_valid(value) || strlen(value) >= sizeof(name))
		return "a name of up to 15 letters, digits, '-', '_' and '.'";
	snprintf(name, sizeof(name), "%s", value);
	return NULL;
}

/* Every tool prints P_Keys in hexadecimal, and some leave out the 0x. */
static const char *set_pkey(const char *value)
{
	char *end;
	unsigned long number = strtoul(value, &end, 16);

	if (!isxdigit((unsigned char)*value) || *end || number > UINT16_MAX ||
	    !pkey_partition((uint16_t)number))
		return "a P_Key in hexadecimal, such as 0x8001";
	pkey = (uint16_t)number | PKEY_FULL_MEMBER;
	return NULL;
}

static int run_ipoib(const struct settings *settings, char **operands)
{
	static char program[] = IPOIB_PROGRAM;
	char pkey_text[sizeof("ffff")];
	char *arguments[ARGUMENT_ADDRESSES + IPOIB_MAX_ADDRESSES + 1] = {
		program, [ARGUMENT_NAME] = name, [ARGUMENT_PKEY] = pkey_text
	};

	if (settings->host.is_ethernet) {
		log_error("IPoIB needs an InfiniBand port, and --roce or --profile makes this one "
			  "Ethernet");
		return EXIT_USAGE;
	}
	snprintf(pkey_text, sizeof(pkey_text), "%x", pkey);
	for (int i = 0; operands[i]; i++) {
		struct ipoib_prefix prefix;

		if (!prefix_parse(operands[i], &prefix)) {
			log_error("'%.100s' is no unicast ADDRESS[/PREFIX], such as 10.0.0.1/24 or "
				  "fd00::1/64",
				  operands[i]);
			return EXIT_USAGE;
		}
		arguments[ARGUMENT_ADDRESSES + i] = operands[i];
	}
	return launch_exec_part(settings, arguments);
}

static const struct command_option options[] = {
	{ "interface", 'i', "NAME", "what to call it (default: ib0, or the next that is free)",
	  set_name },
	{ "pkey", 0, "PKEY", "its partition, in hexadecimal (default: 0xffff)", set_pkey },
	{ 0 },
};

const struct command ipoib_command = {
	.name = "ipoib",
	.summary = "give a host an IP interface over InfiniBand",
	.operands = "[ADDRESS[/PREFIX]...]",
	.description =
		"Makes a network interface, and carries its packets over a UD QP as RFC 4391 says,\n"
		"until SIGINT, SIGTERM or SIGHUP. Prints a line with \"ready\" when it is up. Its\n"
		"addresses, also those added later, resolve in rdma_cm. It needs CAP_NET_ADMIN, which\n"
		"`unshare --map-current-user --keep-caps --net` gives to any user.\n",
	.examples = "  unshare --map-current-user --keep-caps --net\n"
		    "  verbena ipoib --host a 10.0.0.1/24 fd00::1/64 &\n"
		    "  unshare --net verbena ipoib --host b 10.0.0.2/24 &\n"
		    "  ping 10.0.0.2\n",
	/* One address is the link-local one. */
	.max_operands = IPOIB_MAX_ADDRESSES - 1,
	.settings = TAKES_ALL_SETTINGS & ~TAKES_DIRECT_COPY,
	.options = options,
	.run = run_ipoib,
};
