/* All the devices and ports that the settings give a process. */
#pragma once

#include "control/settings/settings.h"

/* In the packed form of a profile, each of these starts the keys that differ for another port. */
#define PACKED_DEVICE ";device" /* From those of the first device. */
#define PACKED_PORT ";port" /* From those of port 1 of the same device. */

struct rail {
	struct host_spec spec;
	struct profile profile; /* Of its device, with the keys of this port. */
};

struct devices {
	uint32_t count;
	uint32_t rail_set;
	uint64_t digest; /* Of all the profiles. 0 for the default adapter alone. */
	struct rail rails[MAX_RAILS];
};

/* Prints why it fails. It calls no malloc(). */
int devices_load(struct devices **devices, const struct settings *settings);
void devices_free(struct devices *devices);

/* The rail that addresses of the machine itself, such as 127.0.0.1, stand for. */
uint8_t devices_main_rail(const struct devices *devices);

/* Returns the index of the device called @name, or -ENOENT. */
int devices_find(const struct devices *devices, const char *name);
