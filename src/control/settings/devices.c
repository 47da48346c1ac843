#include "control/settings/devices.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"
#include "base/shm.h"

static struct profile *device_profile(struct devices *devices, uint32_t device)
{
	return &devices->rails[rail_of(device, 1)].profile;
}

int devices_find(const struct devices *devices, const char *name)
{
	for (uint32_t device = 0; device < devices->count; device++) {
		if (!strcmp(devices->rails[rail_of(device, 1)].profile.device, name))
			return (int)device;
	}
	return -ENOENT;
}

/* Takes in the device whose first port is filled in. A second port starts out like the first. */
static void add_device(struct devices *devices)
{
	struct rail *first = &devices->rails[rail_of(devices->count, 1)];

	for (uint32_t port = 1; port <= first->profile.phys_port_cnt; port++) {
		first[port - 1].profile = first->profile;
		devices->rail_set |= 1U << rail_of(devices->count, port);
	}
	devices->count++;
}

static const char *skip(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

static bool read_device(struct devices *devices, const char *keys)
{
	struct profile *profile;

	if (devices->count == MAX_DEVICES)
		return false;
	profile = device_profile(devices, devices->count);
	*profile = *device_profile(devices, 0);
	if (!profile_change(profile, keys) || devices_find(devices, profile->device) >= 0)
		return false;
	add_device(devices);
	return true;
}

static bool read_second_port(struct devices *devices, const char *keys)
{
	uint8_t rail = rail_of(devices->count - 1, 2);

	return rails_have(devices->rail_set, rail) &&
	       profile_change(&devices->rails[rail].profile, keys);
}

static bool read_sections(struct devices *devices, const char *text)
{
	for (; text; text = strchr(text + 1, ';')) {
		const char *device = skip(text, PACKED_DEVICE), *port = skip(text, PACKED_PORT);

		if (device ? !read_device(devices, device) :
			     !port || !read_second_port(devices, port))
			return false;
	}
	return true;
}

/* After mlx5_0 comes mlx5_1, and after eth comes eth1. */
static void count_up(char name[PROFILE_TEXT_SIZE])
{
	const size_t most_digits = 6;
	size_t length = strlen(name), start = length;
	unsigned long number;

	while (start && length - start < most_digits && isdigit((unsigned char)name[start - 1]))
		start--;
	number = strtoul(name + start, NULL, 10) + 1;
	start = min_u64(start, PROFILE_TEXT_SIZE - most_digits - 2);
	memset(name + start, 0, PROFILE_TEXT_SIZE - start);
	snprintf(name + start, PROFILE_TEXT_SIZE - start, "%lu", number);
}

static void repeat_last(struct devices *devices)
{
	struct rail *last = &devices->rails[rail_of(devices->count - 1, 1)];
	struct rail *next = last + MAX_DEVICE_PORTS;

	next->profile = last->profile;
	while (devices_find(devices, next->profile.device) >= 0)
		count_up(next->profile.device);
	add_device(devices);
	for (uint32_t i = 1; i < last->profile.phys_port_cnt; i++) {
		next[i].profile = last[i].profile;
		memcpy(next[i].profile.device, next->profile.device, PROFILE_TEXT_SIZE);
	}
}

static void set_count(struct devices *devices, uint32_t count)
{
	while (devices->count < count)
		repeat_last(devices);
	if (count < devices->count)
		devices->rail_set &= (1U << rail_of(count, 1)) - 1;
	devices->count = count;
}

static uint64_t digest_of(const struct devices *devices)
{
	uint64_t digest = 0;

	if (devices->rail_set == 1 && profile_is_default(&devices->rails[0].profile))
		return 0;
	for_each_rail(rail, devices->rail_set)
		digest = hash_u64(digest + rail) ^ profile_hash(&devices->rails[rail].profile);
	return digest | 1;
}

int devices_load(struct devices **loaded, const struct settings *settings)
{
	struct devices *devices = pages_alloc(sizeof(*devices));

	if (!devices)
		return log_fail(-ENOMEM, "no memory for the list of devices");
	devices->rails[0].profile = settings->profile;
	add_device(devices);
	if (!read_sections(devices, settings->other_ports)) {
		log_error(ENV_PROFILE " describes further devices, but not in the form that "
				      "`verbena env --profile NAME|FILE` gives it");
		devices_free(devices);
		return -EINVAL;
	}
	if (settings->device_count)
		set_count(devices, settings->device_count);
	for_each_rail(rail, devices->rail_set)
		devices->rails[rail].spec =
			settings_port_spec(settings, (uint8_t)rail, &devices->rails[rail].profile);
	devices->digest = digest_of(devices);
	*loaded = devices;
	return 0;
}

void devices_free(struct devices *devices)
{
	pages_free(devices, sizeof(*devices));
}

uint8_t devices_main_rail(const struct devices *devices)
{
	for_each_rail(rail, devices->rail_set) {
		if (spec_is_usable(&devices->rails[rail].spec))
			return (uint8_t)rail;
	}
	return 0;
}
