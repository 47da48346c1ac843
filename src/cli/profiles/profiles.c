/* `verbena profiles`: lists the built-in profiles, shows one, or compares several. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/profiles/load.h"

#define MAX_COMPARED 8
#define KEY_WIDTH 28

static int print_summary(const char *name, void *argument)
{
	const struct profile_key *link_layer = &profile_keys[KEY_link_layer];
	struct loaded_node *node = argument;
	const struct loaded_profile *loaded = node->devices;
	int error = profile_load(node, name);

	if (!error)
		printf("%-14s %-10s %-11s %s\n", name, loaded->profile.device,
		       profile_format(&loaded->profile, link_layer).bytes, loaded->description);
	return error;
}

static int column_width(const struct profile *profile)
{
	size_t width = 0;

	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++)
		width = max_u64(width, strlen(profile_format(profile, &profile_keys[i]).bytes));
	return (int)width + 2;
}

static bool all_agree(const struct loaded_profile *loaded, int count, const struct profile_key *key)
{
	for (int i = 1; i < count; i++) {
		if (strcmp(profile_format(&loaded[0].profile, key).bytes,
			   profile_format(&loaded[i].profile, key).bytes) != 0)
			return false;
	}
	return true;
}

static void compare(const struct loaded_profile *loaded, int count)
{
	for (size_t row = 0; row < PROFILE_KEY_COUNT; row++) {
		const struct profile_key *key = &profile_keys[row];

		if (row != KEY_name && all_agree(loaded, count, key))
			continue;
		printf("%-*s", KEY_WIDTH, key->name);
		for (int i = 0; i < count; i++)
			printf("%-*s", i + 1 < count ? column_width(&loaded[i].profile) : 0,
			       profile_format(&loaded[i].profile, key).bytes);
		putchar('\n');
	}
}

static int run_profiles(const struct settings *settings, char **names)
{
	static struct loaded_profile loaded[MAX_COMPARED];
	static struct loaded_node node;
	int count = 0;

	if (!names[0]) {
		printf("%-14s %-10s %-11s %s\n", "PROFILE", "DEVICE", "LINK LAYER", "ADAPTER");
		return profile_for_each_name(print_summary, &node) ? EXIT_FAILURE : EXIT_SUCCESS;
	}
	for (; names[count]; count++) {
		if (profile_load(&node, names[count]))
			return EXIT_USAGE;
		loaded[count] = node.devices[0];
	}
	if (count == 1)
		profile_print(&node);
	else
		compare(loaded, count);
	return EXIT_SUCCESS;
}

const struct command profiles_command = {
	.name = "profiles",
	.summary = "list, show and compare the adapters that --profile can be",
	.operands = "[NAME|FILE]...",
	.description =
		"Lists the built-in profiles. Given one profile, prints all of it as a file that you\n"
		"can edit. Given up to 8, shows where their first devices differ. A FILE is such a\n"
		"file, or the output of ibv_devinfo -v.\n",
	.examples = "  verbena profiles\n"
		    "  verbena profiles connectx6 e810\n"
		    "  verbena profiles cluster-devinfo.txt >cluster.ini\n",
	.max_operands = MAX_COMPARED,
	.run = run_profiles,
};
