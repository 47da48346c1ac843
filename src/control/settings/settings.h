/*
 * What the user chose. The command parses its options into these and exports them; the library
 * reads them back from the environment.
 */
#pragma once

#include <limits.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "base/util.h"
#include "control/settings/identity.h"
#include "control/settings/injection.h"
#include "control/settings/netdev.h"
#include "control/settings/profile.h"

#define ENV_DIR "VERBENA_DIR"
#define ENV_FABRIC "VERBENA_FABRIC"
#define ENV_HOST "VERBENA_HOST"
#define ENV_ROCE "VERBENA_ROCE"
#define ENV_PCAP "VERBENA_PCAP"
#define ENV_PROFILE "VERBENA_PROFILE"
#define ENV_DEVICES "VERBENA_DEVICES"
#define ENV_DIRECT_COPY "VERBENA_DIRECT_COPY"
#define ENV_CHECK "VERBENA_CHECK"
#define ENV_FAULT "VERBENA_FAULT"
#define ENV_SEED "VERBENA_SEED"
#define ENV_REPORT "VERBENA_REPORT"
#define ENV_SUPPRESS "VERBENA_SUPPRESS"

#define DEFAULT_NAME "default"
/* The room for a fabric's or a host's name, with its NUL. */
#define NAME_SIZE 64

enum direct_copy_mode {
	DIRECT_COPY_AUTO,
	DIRECT_COPY_ON,
	DIRECT_COPY_OFF,
};

enum check_mode {
	CHECK_OFF,
	CHECK_ON,
	CHECK_PEDANTIC,
	CHECK_RACES,
};

/* One port of a host. */
struct host_spec {
	char name[NAME_SIZE];
	struct in6_addr address; /* IPv4 is mapped. All zeroes lets the agent choose. */
	/* Its port is reached by GID alone, and `address` is among its GIDs. */
	uint8_t is_ethernet;
	/* That port also speaks RoCEv2 at `address`, to what lies outside the fabric. */
	uint8_t uses_udp;
	uint16_t pkey_count; /* The length of its P_Key table. */
	struct netdev netdev; /* Of an Ethernet port. An InfiniBand port has only its `mtu`. */
	char device[PROFILE_TEXT_SIZE];
	uint8_t rail;
	uint8_t port_count; /* Of its device. */
	uint8_t is_unplugged; /* It is down until `verbena fault link up`. */
	uint16_t gid_count; /* The length of its GID table. */
	uint64_t gid_layout;
};

/* Whether it starts out up, and with an address. */
static inline bool spec_is_usable(const struct host_spec *spec)
{
	return !spec->is_unplugged && gid_layout_has_address(spec->gid_layout);
}

/* Small enough for any thread's stack: its paths are kept elsewhere, until the process exits. */
struct settings {
	const char *root; /* Holds one directory for each fabric. Absolute. */
	bool root_is_default;
	char fabric[NAME_SIZE];
	struct host_spec host;
	struct in6_addr roce; /* As given. settings_from_environment() applies it to `host`. */
	const char *pcap; /* Absolute, or empty. */
	enum direct_copy_mode direct_copy;
	struct profile profile; /* Of the first port, as `host` is. See devices.h for all. */
	const char *other_ports; /* The rest of the packed profile, in the environment, or NULL. */
	uint32_t device_count; /* 0 for as many as the profile has. */
	enum check_mode check;
	struct injection injection;
};

/* An environment variable's value, or NULL. An empty one counts as unset. */
static inline const char *setting_text(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : NULL;
}

void settings_init(struct settings *settings);

/* Each returns NULL, or, leaving @settings alone, a phrase that says what it accepts. */
const char *settings_set_fabric(struct settings *settings, const char *value);
const char *settings_set_host(struct settings *settings, const char *value);
const char *settings_set_pcap(struct settings *settings, const char *value);
const char *settings_set_roce(struct settings *settings, const char *value);
const char *settings_set_devices(struct settings *settings, const char *value);
const char *settings_set_direct_copy(struct settings *settings, const char *value);
const char *settings_set_check(struct settings *settings, const char *value);
const char *settings_set_fault(struct settings *settings, const char *value);
const char *settings_set_seed(struct settings *settings, const char *value);

/* The defaults, overridden by the environment. Prints why, and returns -EINVAL, on a bad value. */
int settings_from_environment(struct settings *settings);

/* The host's port at @rail, which is as @profile says. Only the first has the host's address. */
struct host_spec settings_port_spec(const struct settings *settings, uint8_t rail,
				    const struct profile *profile);

void settings_fabric_directory(const struct settings *settings, char path[PATH_MAX]);

/* The host of a process that names none. A host has one kind of port, so there are two. */
static inline const char *default_host_name(bool is_ethernet)
{
	return is_ethernet ? "ethernet" : DEFAULT_NAME;
}

/* Maps one of IPv4. */
bool parse_unicast_address(const char *text, struct in6_addr *address);

bool name_is_valid(const char *name);

/* A host's node and port GUID, which depends on its name alone. */
uint64_t host_guid(const char *name);

/* That of a further port. A device has the GUID of its port 1. */
static inline uint64_t rail_guid(const char *name, uint32_t rail)
{
	return host_guid(name) ^ rail;
}
