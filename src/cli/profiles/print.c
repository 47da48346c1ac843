/* Writing a profile file. */
#include <ctype.h>
#include <stdio.h>

#include "cli/profiles/load.h"

static void print_key(const struct loaded_profile *loaded, const struct profile_key *key)
{
	printf("%s = %s", key->name, profile_format(&loaded->profile, key).bytes);
	if (profile_is_lowered(loaded, key))
		printf(" ; lowered from %s", profile_format(&loaded->stated, key).bytes);
	putchar('\n');
}

static bool ports_differ(const struct loaded_profile *loaded)
{
	return profile_hash(&loaded->profile) != profile_hash(&loaded->second_port);
}

static void print_second_port(const struct loaded_profile *loaded)
{
	puts("\n[port 2]");
	for (const struct profile_key *key = profile_keys; key < profile_keys + PROFILE_KEY_COUNT;
	     key++) {
		if (profile_values_differ(&loaded->second_port, &loaded->profile, key))
			printf("%s = %s\n", key->name,
			       profile_format(&loaded->second_port, key).bytes);
	}
}

/* Only what differs from the @first, whose keys all have. */
static void print_device(const struct loaded_profile *loaded, const struct loaded_profile *first)
{
	printf("\n[device %s]\n", loaded->profile.device);
	for (size_t i = KEY_device + 1; i < PROFILE_KEY_COUNT; i++) {
		if (profile_values_differ(&loaded->profile, &first->profile, &profile_keys[i]))
			print_key(loaded, &profile_keys[i]);
	}
	if (ports_differ(loaded))
		print_second_port(loaded);
}

void profile_print(const struct loaded_node *node)
{
	const struct loaded_profile *first = node->devices;
	bool has_sections = node->count > 1 || ports_differ(first);

	printf("[profile]\nversion = %d\ndescription = ", has_sections ? 2 : 1);
	for (const char *next = first->description; *next; next++)
		putchar(iscntrl((unsigned char)*next) ? '?' : *next);
	putchar('\n');
	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++) {
		if (i != KEY_device || !has_sections)
			print_key(first, &profile_keys[i]);
	}
	for (uint32_t i = 0; has_sections && i < node->count; i++)
		print_device(&node->devices[i], first);
}
