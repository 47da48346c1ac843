/*
 * A profile: which adapter to be. The command reads it from a file, and hands it to the library in
 * the packed form "v1,key=value,...", which lists what differs from the default. What
 * follows a semicolon there is about further ports: see devices.h.
 */
#pragma once

#include <stddef.h>

#include "base/util.h"

#define PROFILE_TEXT_SIZE 64
#define PROFILE_PACKED_SIZE 4096
#define NO_NUMA_NODE UINT8_MAX

/* What the size of a send queue's entry is rounded up to. */
enum wqe_rounding {
	ROUNDING_NONE,
	ROUNDING_BLOCKS,
	ROUNDING_POWER_OF_TWO,
};

/* When a QP's completions stay in their CQ. */
enum keeping {
	KEEPS_NEVER,
	KEEPS_AFTER_RESET,
	KEEPS_ALWAYS, /* Even after the QP is destroyed. */
};

struct profile {
#define TEXT(key, ...) char key[PROFILE_TEXT_SIZE];
#define NUMBER(key, ...) uint64_t key;
#define CHOICE NUMBER
#include "control/settings/profile.def"
};

enum profile_key_index {
#define TEXT(key, ...) KEY_##key,
#define NUMBER TEXT
#define CHOICE TEXT
#include "control/settings/profile.def"
	PROFILE_KEY_COUNT
};

struct profile_choice {
	const char *name;
	uint32_t value;
	uint32_t factor; /* Of a width or a speed: their product is the rate in 100 Mbit/s. */
};

struct profile_key {
	const char *name;
	size_t offset;
	bool is_text;
	uint64_t least, most;
	const struct profile_choice *choices; /* Ends with an empty entry. NULL for other kinds. */
};

extern const struct profile default_profile;
extern const struct profile_key profile_keys[PROFILE_KEY_COUNT];

/* These return NULL if there is none. */
const struct profile_key *profile_find_key(const char *name);
const struct profile_choice *profile_find_choice(const struct profile_key *key, uint64_t value);

/* For a key that is not text. Setting checks nothing. */
uint64_t profile_get(const struct profile *profile, const struct profile_key *key);
void profile_set(struct profile *profile, const struct profile_key *key, uint64_t value);

/* For any key. */
void profile_copy_value(struct profile *to, const struct profile *from,
			const struct profile_key *key);
bool profile_values_differ(const struct profile *a, const struct profile *b,
			   const struct profile_key *key);

static inline bool profile_key_is_of_port(const struct profile_key *key)
{
	return key >= &profile_keys[KEY_link_layer] && key <= &profile_keys[KEY_gids];
}

/* Takes a value as a file spells it. A number may still be out of range. */
bool profile_parse(struct profile *profile, const struct profile_key *key, const char *text);

struct profile_text {
	char bytes[PROFILE_TEXT_SIZE * 3];
};

/* A value as a file spells it. */
struct profile_text profile_format(const struct profile *profile, const struct profile_key *key);
bool profile_is_default(const struct profile *profile);
uint64_t profile_hash(const struct profile *profile);

/* Settles what follows from other keys, and lowers each limit to what the engine can do. */
void profile_fit(struct profile *profile);
/* Whether the engine can be this adapter. Takes any bytes. */
bool profile_is_valid(const struct profile *profile);

void profile_pack(const struct profile *profile, char packed[PROFILE_PACKED_SIZE]);
bool profile_is_packed(const char *text);
/* Leaves @profile alone unless @packed is a valid one. */
bool profile_unpack(struct profile *profile, const char *packed);

/* Appends ",key=value" for each key in which @profile differs from @base. */
void profile_pack_changes(const struct profile *profile, const struct profile *base, char *packed,
			  size_t size);
/* Applies those, up to a semicolon. Returns whether they and the result are valid. */
bool profile_change(struct profile *profile, const char *changes);

/* For the built-in profiles as their files state them: fits what profile_unpack() would refuse. */
bool profile_unpack_stated(struct profile *profile, const char *packed);

/* What the adapter puts in a completion that has @status, an enum ibv_wc_status. */
uint32_t profile_vendor_err(const struct profile *profile, unsigned int status);

/* The end of a refusal's message: what the profile has to do with it, if it has changed @key. */
struct profile_text profile_blame(const struct profile *profile, enum profile_key_index key);

/* The port's signalling rate in units of 100 Mbit/s, and as sysfs shows it. */
uint32_t profile_rate(const struct profile *profile);
struct profile_text profile_rate_text(const struct profile *profile);
