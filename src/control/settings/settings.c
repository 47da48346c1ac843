#include "control/settings/settings.h"

#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/number.h"
#include "base/random.h"
#include "base/shm.h"

#define NAME_RULE \
	"a name of 1 to 63 letters, digits, '.', '_' or '-' that starts with no '.' or '-'"

/* Leaves room for the names of a fabric and of what is in its directory. */
#define ROOT_SIZE (PATH_MAX - NAME_SIZE * 4)

struct kept_path {
	const struct kept_path *next;
	char text[PATH_MAX];
};

void settings_init(struct settings *settings)
{
	*settings = (struct settings){
		.root = "",
		.root_is_default = true,
		.pcap = "",
		.fabric = DEFAULT_NAME,
		.host.name = DEFAULT_NAME,
		.profile = default_profile,
	};
}

static bool make_absolute(char *path, size_t size, const char *value)
{
	bool is_relative = value[0] != '/';
	size_t used;

	if (!value[0] || (is_relative && !getcwd(path, size)))
		return false;
	used = strlen(path);
	return (size_t)snprintf(path + used, size - used, "%s%s", is_relative ? "/" : "", value) <
	       size - used;
}

static const char no_memory[] = "a value that fits in memory";

static const struct kept_path *_Atomic kept_paths;

static bool use_kept_path(const char **path, size_t size, const char *text)
{
	const struct kept_path *kept = kept_paths;

	while (kept && strcmp(kept->text, text) != 0)
		kept = kept->next;
	if (!kept || strlen(text) >= size)
		return false;
	*path = kept->text;
	return true;
}

/* Returns NULL or, if the absolute form of @value needs more than @size bytes, @accepted. */
static const char *set_path(const char **path, size_t size, const char *value, const char *accepted)
{
	struct kept_path *fresh;
	bool fits;

	/* Verbs that cannot fail read the settings too, so reading them again takes no memory. */
	if (use_kept_path(path, size, value))
		return NULL;
	fresh = pages_alloc(sizeof(*fresh));
	if (!fresh)
		return no_memory;
	fits = make_absolute(fresh->text, size, value);
	if (!fits || use_kept_path(path, size, fresh->text)) {
		pages_free(fresh, sizeof(*fresh));
		return fits ? NULL : accepted;
	}
	while (!atomic_compare_exchange_weak(&kept_paths, &fresh->next, fresh))
		;
	*path = fresh->text;
	return NULL;
}

const char *settings_set_pcap(struct settings *settings, const char *value)
{
	return set_path(&settings->pcap, PATH_MAX, value,
			"the path of a file, shorter than 4096 bytes");
}

static const char *set_root(struct settings *settings, const char *value)
{
	return set_path(&settings->root, ROOT_SIZE, value,
			"the path of a directory, shorter than 3840 bytes");
}

static const char *set_default_root(struct settings *settings)
{
	char root[sizeof("/tmp/verbena-4294967295")];

	/* Not $TMPDIR or $XDG_RUNTIME_DIR: launchers change those, and would split the fabric. */
	snprintf(root, sizeof(root), "/tmp/verbena-%u", geteuid());
	return set_root(settings, root);
}

static const char *settings_set_root(struct settings *settings, const char *value)
{
	settings->root_is_default = false;
	return set_root(settings, value);
}

const char *settings_set_fabric(struct settings *settings, const char *value)
{
	if (!name_is_valid(value))
		return NAME_RULE;
	snprintf(settings->fabric, sizeof(settings->fabric), "%s", value);
	return NULL;
}

bool parse_unicast_address(const char *text, struct in6_addr *address)
{
	uint32_t ipv4;

	*address = (struct in6_addr){ .s6_addr = { [10] = 0xff, [11] = 0xff } };
	if (inet_pton(AF_INET, text, &address->s6_addr32[3]) != 1 &&
	    inet_pton(AF_INET6, text, address) != 1)
		return false;
	if (!IN6_IS_ADDR_V4MAPPED(address))
		return !IN6_IS_ADDR_UNSPECIFIED(address) && !IN6_IS_ADDR_MULTICAST(address);
	ipv4 = ntohl(address->s6_addr32[3]);
	return ipv4 != INADDR_ANY && ipv4 != INADDR_BROADCAST && !IN_MULTICAST(ipv4);
}

const char *settings_set_host(struct settings *settings, const char *value)
{
	size_t length = strcspn(value, "=");
	struct host_spec host = { 0 };

	if (length < NAME_SIZE)
		memcpy(host.name, value, length);
	if (!name_is_valid(host.name))
		return "NAME or NAME=ADDRESS, with " NAME_RULE;
	if (value[length] && !parse_unicast_address(value + length + 1, &host.address))
		return "NAME or NAME=ADDRESS, with a unicast IP address such as 127.0.0.2";
	settings->host = host;
	return NULL;
}

const char *settings_set_roce(struct settings *settings, const char *value)
{
	struct in6_addr address;

	if (!parse_unicast_address(value, &address))
		return "a local unicast IP address, such as 127.0.0.2";
	settings->roce = address;
	return NULL;
}

static const char *set_profile(struct settings *settings, const char *value)
{
	if (!profile_unpack(&settings->profile, value))
		return "the form that `verbena env --profile NAME|FILE` gives it";
	settings->other_ports = strchr(value, ';');
	return NULL;
}

const char *settings_set_devices(struct settings *settings, const char *value)
{
	uint64_t count;

	_Static_assert(MAX_DEVICES == 16, "the message names the limit");
	if (!parse_number(value, 1, MAX_DEVICES, &count))
		return "a number from 1 to 16";
	settings->device_count = (uint32_t)count;
	return NULL;
}

struct host_spec settings_port_spec(const struct settings *settings, uint8_t rail,
				    const struct profile *profile)
{
	struct host_spec spec = settings->host;

	if (rail) {
		spec = (struct host_spec){ .is_ethernet = spec.uses_udp, .rail = rail };
		memcpy(spec.name, settings->host.name, sizeof(spec.name));
	}
	spec.is_ethernet |= profile->link_layer == IBV_LINK_LAYER_ETHERNET;
	if (spec.is_ethernet && !spec.uses_udp)
		spec.netdev = LOOPBACK_NETDEV;
	if (!spec.is_ethernet || spec.netdev.mtu > profile->active_mtu)
		spec.netdev.mtu = (uint32_t)profile->active_mtu;
	spec.pkey_count = spec.is_ethernet ? 1 : (uint16_t)profile->max_pkeys;
	memcpy(spec.device, profile->device, sizeof(spec.device));
	spec.port_count = (uint8_t)profile->phys_port_cnt;
	spec.is_unplugged = profile->state == IBV_PORT_DOWN;
	spec.gid_layout = spec.is_ethernet ? profile->gids : USUAL_GID_LAYOUT;
	spec.gid_count = (uint16_t)max_u64(
		profile->gid_tbl_len, spec.is_ethernet ? gid_layout_length(spec.gid_layout) : 1);
	return spec;
}

/* Gives the host its port. On Ethernet, that reaches only the fabric unless --roce has made it. */
static int apply_profile(struct settings *settings)
{
	const struct profile *profile = &settings->profile;
	struct host_spec *host = &settings->host;

	if (host->uses_udp && !profile->roce) {
		log_error("--roce needs an Ethernet port, and the adapter has none%s",
			  profile_blame(profile, KEY_roce).bytes);
		return -EINVAL;
	}
	settings->host = settings_port_spec(settings, 0, profile);
	if (!strcmp(host->name, DEFAULT_NAME))
		snprintf(host->name, sizeof(host->name), "%s",
			 default_host_name(host->is_ethernet));
	return 0;
}

/* Each address is a host of its own, which takes its name from the address unless it has one. */
static int apply_roce(struct settings *settings)
{
	struct host_spec *host = &settings->host;
	struct address_text text = address_text(&settings->roce);

	if (!IN6_IS_ADDR_UNSPECIFIED(&host->address) &&
	    !IN6_ARE_ADDR_EQUAL(&host->address, &settings->roce)) {
		log_error("--host gives '%s' the address %s, but --roce gives it %s", host->name,
			  address_text(&host->address).bytes, text.bytes);
		return -EINVAL;
	}
	if (!strcmp(host->name, DEFAULT_NAME)) {
		for (char *colon; (colon = strchr(text.bytes, ':'));)
			*colon = '_';
		snprintf(host->name, sizeof(host->name), "roce-%s", text.bytes);
	}
	host->address = settings->roce;
	host->is_ethernet = host->uses_udp = true;
	return netdev_find(&host->address, &host->netdev) ? -EINVAL : 0;
}

const char *settings_set_direct_copy(struct settings *settings, const char *value)
{
	static const char *const names[] = {
		[DIRECT_COPY_AUTO] = "auto",
		[DIRECT_COPY_ON] = "on",
		[DIRECT_COPY_OFF] = "off",
	};

	for (size_t mode = 0; mode < ARRAY_SIZE(names); mode++) {
		if (!strcmp(value, names[mode])) {
			settings->direct_copy = (enum direct_copy_mode)mode;
			return NULL;
		}
	}
	return "auto, on or off";
}

const char *settings_set_check(struct settings *settings, const char *value)
{
	if (!strcmp(value, "on") || !strcmp(value, "1"))
		settings->check = CHECK_ON;
	else if (!strcmp(value, "off") || !strcmp(value, "0"))
		settings->check = CHECK_OFF;
	else if (!strcmp(value, "pedantic"))
		settings->check = CHECK_PEDANTIC;
	else if (!strcmp(value, "races"))
		settings->check = CHECK_RACES;
	else
		return "on, pedantic, races or off";
	return NULL;
}

const char *settings_set_fault(struct settings *settings, const char *value)
{
	return injection_parse(&settings->injection, value);
}

const char *settings_set_seed(struct settings *settings, const char *value)
{
	if (!parse_number(value, 0, UINT64_MAX, &settings->injection.packets.seed))
		return "a whole number of up to 64 bits";
	settings->injection.has_seed = true;
	return NULL;
}

int settings_from_environment(struct settings *settings)
{
	static const struct {
		const char *name;
		const char *(*set)(struct settings *settings, const char *value);
	} variables[] = {
		{ ENV_DIR, settings_set_root },
		{ ENV_FABRIC, settings_set_fabric },
		{ ENV_HOST, settings_set_host },
		{ ENV_ROCE, settings_set_roce },
		{ ENV_PCAP, settings_set_pcap },
		{ ENV_DIRECT_COPY, settings_set_direct_copy },
		{ ENV_PROFILE, set_profile },
		{ ENV_CHECK, settings_set_check },
		{ ENV_FAULT, settings_set_fault },
		{ ENV_SEED, settings_set_seed },
		{ ENV_DEVICES, settings_set_devices },
	};

	log_read_environment();
	settings_init(settings);
	if (!setting_text(ENV_DIR) && set_default_root(settings))
		return log_fail(-ENOMEM, "no memory for the settings");
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *value = setting_text(variables[i].name);
		const char *accepted = value ? variables[i].set(settings, value) : NULL;

		if (accepted == no_memory)
			return log_fail(-ENOMEM, "no memory for the settings");
		if (accepted) {
			log_error("%s is '%.100s', but takes %s", variables[i].name, value,
				  accepted);
			return -EINVAL;
		}
	}
	if (!IN6_IS_ADDR_UNSPECIFIED(&settings->roce) && apply_roce(settings))
		return -EINVAL;
	return apply_profile(settings);
}

void settings_fabric_directory(const struct settings *settings, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s", settings->root, settings->fabric);
}

uint64_t host_guid(const char *name)
{
	/* A locally administered EUI-64, whose next two bytes spell "vb". */
	return UINT64_C(0x027662) << 40 | hash_string(name) >> 24;
}
