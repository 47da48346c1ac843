/*
 * On a real node each port has an interface, and libfabric finds a device by binding each address
 * that getifaddrs() lists. The machine's own lead to the first port. Those of further ports are on
 * the loopback network, and are listed here as if `ip address add` had given them labels.
 * They lack IFF_LOOPBACK, for which libfabric would pass them over.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdatomic.h>

#include "base/shm.h"
#include "preload/libc/libc.h"
#include "preload/sysfs/port_file.h"

struct interface {
	struct ifaddrs entry;
	struct sockaddr_in address, mask;
	char name[IF_NAMESIZE];
};

static bool describe(struct interface *interface, const struct rail *port)
{
	*interface = (struct interface){
		.entry = { .ifa_name = interface->name,
			   .ifa_flags = IFF_UP | IFF_RUNNING,
			   .ifa_addr = (struct sockaddr *)&interface->address,
			   .ifa_netmask = (struct sockaddr *)&interface->mask },
		.address.sin_family = AF_INET,
		.mask = { .sin_family = AF_INET, .sin_addr.s_addr = INADDR_BROADCAST },
	};
	snprintf(interface->name, sizeof(interface->name), "lo:%u.%u", rail_device(port->spec.rail),
		 rail_port_num(port->spec.rail));
	return spec_is_usable(&port->spec) &&
	       inet_pton(AF_INET, port_file_read(port, PORT_ADDRESS_FILE).bytes,
			 &interface->address.sin_addr) == 1;
}

/* NULL if there are none. */
static struct interface *make_list(const struct devices *devices)
{
	struct interface *list = pages_alloc(MAX_RAILS * sizeof(*list));
	size_t count = 0;

	for_each_rail(rail, list ? devices->rail_set & ~1U : 0) {
		if (!describe(&list[count], &devices->rails[rail]))
			continue;
		if (count)
			list[count - 1].entry.ifa_next = &list[count].entry;
		count++;
	}
	if (count)
		return list;
	pages_free(list, MAX_RAILS * sizeof(*list));
	return NULL;
}

/* Every result ends with these same entries, which freeifaddrs() never looks at. */
__attribute__((noinline)) static struct ifaddrs *further_interfaces(void)
{
	static struct interface *_Atomic kept;
	struct interface *list = kept, *other = NULL;
	struct settings settings;
	struct devices *devices;

	if (list || settings_from_environment(&settings) || devices_load(&devices, &settings))
		return list ? &list->entry : NULL;
	list = make_list(devices);
	devices_free(devices);
	if (list && !atomic_compare_exchange_strong(&kept, &other, list)) {
		pages_free(list, MAX_RAILS * sizeof(*list));
		list = other;
	}
	return list ? &list->entry : NULL;
}

HOOK int getifaddrs(struct ifaddrs **list)
{
	int result = real_libc()->getifaddrs(list), saved_errno = errno;

	/* With --roce, reading the settings comes here. */
	if (result || !*list || setting_text(ENV_ROCE) ||
	    !(setting_text(ENV_DEVICES) || setting_text(ENV_PROFILE)))
		return result;
	while (*list)
		list = &(*list)->ifa_next;
	*list = further_interfaces();
	errno = saved_errno;
	return 0;
}
