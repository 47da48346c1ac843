/* Reading a profile from one of ours, from a user's, or from the output of ibv_devinfo -v. */
#pragma once

#include <limits.h>

#include "base/log.h"
#include "control/settings/devices.h"

#define BUILT_IN_DIRECTORY "profiles"
#define PROFILE_SUFFIX ".ini"

/* The keys that one port has of its own. */
struct loaded_port {
	struct profile stated;
	bool is_given[PROFILE_KEY_COUNT];
};

/* One device. */
struct loaded_profile {
	struct profile stated; /* As the file has it, even beyond what the engine can do. */
	struct profile profile; /* Valid, and with the keys of port 1. */
	struct profile second_port; /* The same, with those of port 2. */
	bool is_given[PROFILE_KEY_COUNT];
	struct loaded_port ports[MAX_DEVICE_PORTS];
	char base[PROFILE_TEXT_SIZE]; /* The built-in profile that has the other keys, or empty. */
	char description[160];
	bool is_built_in;
	char path[PATH_MAX];
};

struct loaded_node {
	uint32_t count;
	struct loaded_profile devices[MAX_DEVICES];
};

/* @name is that of a built-in profile, or else a path. Prints why it fails, and notes on a file. */
int profile_load(struct loaded_node *node, const char *name);

/* The last step of that: takes what is not stated from the bases, and fills in what is valid. */
int profile_complete(struct loaded_node *node);

/* Prints a profile file. */
void profile_print(const struct loaded_node *node);

static inline void profile_give(struct loaded_profile *loaded, enum profile_key_index key,
				uint64_t value)
{
	profile_set(&loaded->stated, &profile_keys[key], value);
	loaded->is_given[key] = true;
}

/* Whether the file asks for more of @key than the engine can do. */
bool profile_is_lowered(const struct loaded_profile *loaded, const struct profile_key *key);

bool profile_find_built_in(const char *name, char path[PATH_MAX]);
/* Calls @visit for each built-in name, in order, until it fails. */
int profile_for_each_name(int (*visit)(const char *name, void *argument), void *argument);

/*
 * Replaces a name or a path in VERBENA_PROFILE with the packed form. Unless @is_needed, it removes
 * that instead, so that a bad file does not stand in the way of `verbena down`.
 */
int profile_resolve_variable(bool is_needed);

/*
 * The two formats. Each finds one device in @node, with its name and path. It changes @text, fills
 * in what is stated, and prints why it fails.
 */
bool ini_is_profile(const char *text);
int ini_read_profile(struct loaded_node *node, char *text);
int devinfo_read_profile(struct loaded_node *node, char *text);

/* The built-in profile whose driver serves this adapter, or NULL. @vendor may be 0, for unknown. */
const char *profile_family(uint64_t vendor, uint64_t part);

/* Makes a valid name of any @text, or leaves @name alone if nothing of it remains. */
void profile_make_name(char name[PROFILE_TEXT_SIZE], const char *text, size_t length);
