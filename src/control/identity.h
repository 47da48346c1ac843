/* What the adapter says about itself, alike through verbs and in sysfs. */
#pragma once

#define DEVICE_NAME "verbena0"
#define DEVICE_NODE "uverbs0"
#define DEVICE_MODEL "Verbena"
#define DEVICE_FIRMWARE VERBENA_VERSION
#define DEVICE_REVISION 0

#define PORT_GBITS 100
#define PORT_RATE "100 Gb/sec (4X EDR)"
#define PORT_CAPABILITIES 0
