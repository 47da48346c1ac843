/* What the adapter says about itself, alike through verbs and in sysfs, without a profile. */
#pragma once

#include "control/settings/gid_layout.h"
#include "control/settings/rail.h"
#include "wire/pkey.h"

#define DEVICE_NAME "verbena0"
#define DEVICE_DRIVER "verbena"
#define DEVICE_MODEL "Verbena"
#define DEVICE_FIRMWARE VERBENA_VERSION
#define DEVICE_REVISION 0
/* No company's: a real one would send clients to its vendor's library, and 0 means unset. */
#define DEVICE_VENDOR 0xffffff
#define DEVICE_PCI_VENDOR 0xffff

/* Its place on the PCI bus, in a domain that it shares with no device of the machine. */
#define DEVICE_PCI_BUS "7662:00"
#define DEVICE_PCI_ROOT "pci" DEVICE_PCI_BUS
#define DEVICE_PCI_ADDRESS DEVICE_PCI_BUS ":%02x.0" /* With the index of the device. */

/* In a port's directory in sysfs: its IP address, which Linux keeps with an interface. */
#define PORT_ADDRESS_FILE "address"

/* The numbers of the nodes in /dev/infiniband. Each kind counts up from its minor. */
#define INFINIBAND_MAJOR 231
#define UMAD_MINOR 0
#define ISSM_MINOR 64
#define UVERBS_MINOR 192
#define MISC_MAJOR 10
#define UCMA_MINOR 58

/* Among the device's files in sysfs. It lists the adapter for DAPL, as dat.conf(5) describes. */
#define DAT_REGISTRY "dat.conf"

/* Among each host's files: how the names of a subnet manager's logs start, and its cache. */
#define MANAGER_LOGS "var/log/opensm"
#define MANAGER_CACHE "var/cache/opensm"

/* IBV_PORT_CM_SUP and IBV_PORT_IP_BASED_GIDS. */
#define ETHERNET_PORT_CAPABILITIES (1 << 16 | 1 << 26)

#define PORT_CAPABILITIES 0
