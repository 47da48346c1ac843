#include "device/engine/port.h"

#include <endian.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"
#include "wire/pkey.h"

void port_copy_tables(struct port *port, const struct directory *directory)
{
	const struct directory_host *host = &directory->hosts[port->host];

	for (uint32_t index = 0; index < port->pkey_count; index++)
		port->pkeys[index] = host->pkeys[index];
	if (!port->is_ethernet) {
		port->gids[0].global.subnet_prefix = htobe64(host->subnet_prefix);
		port->gids[0].global.interface_id = htobe64(host->guid);
		return;
	}
	port->v1_gids = 0;
	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		memcpy(&port->gids[index], &host->gids[index].gid, sizeof(port->gids[index]));
		port->v1_gids |= (uint32_t)host->gids[index].is_v1 << index;
	}
}

static void port_init(struct port *port, const struct session *session, uint8_t rail)
{
	const struct rail *own = &session->devices->rails[rail];

	*port = (struct port){
		.is_ethernet = own->spec.is_ethernet,
		.rail = rail,
		.host = session->hosts[rail],
		.profile = &own->profile,
		.mtu = own->spec.netdev.mtu,
		.gid_count = own->spec.gid_count,
		.pkey_count = own->spec.pkey_count,
	};
	port_copy_tables(port, session->directory);
}

void device_init(struct device *device, const struct session *session, uint8_t index)
{
	device->profile = &session->devices->rails[rail_of(index, 1)].profile;
	device->guid = session_port(session, rail_of(index, 1))->guid;
	device->index = index;
	device->is_lazy = session->settings.injection.is_lazy;
	device->port_count = (uint8_t)device->profile->phys_port_cnt;
	for (uint32_t port_num = 1; port_num <= device->port_count; port_num++)
		port_init(&device->ports[port_num - 1], session, rail_of(index, port_num));
}

const struct port *device_port(const struct device *device, uint32_t port_num)
{
	if (port_num - 1 < device->port_count)
		return &device->ports[port_num - 1];
	(void)log_refusal(-EINVAL, RULE_PORT_INDEX, "port_num is %u, but %s", port_num,
			  device->port_count == 1 ? "the only port is 1" : "the ports are 1 and 2");
	return NULL;
}

int port_check_index(uint32_t index, uint32_t length, const char *table)
{
	if (index < length)
		return 0;
	return log_refusal(-EINVAL, RULE_PORT_INDEX,
			   "the %s index is %u, but the port's last is %u", table, index,
			   length - 1);
}

int port_find_gid(const struct port *port, const uint8_t *gid)
{
	int found = -ENOENT;

	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		if (port_has_gid_at(port, index) &&
		    !memcmp(port->gids[index].raw, gid, sizeof(port->gids[index])) &&
		    (found < 0 || !(port->v1_gids >> index & 1)))
			found = (int)index;
	}
	return found;
}

int port_pkey_index(const struct session *session, uint8_t rail, uint16_t pkey)
{
	struct port now;

	port_init(&now, session, rail);
	return pkey_find(now.pkeys, now.pkey_count, pkey);
}

uint16_t port_preferred_pkey(const struct session *session, uint8_t rail)
{
	struct port now;

	port_init(&now, session, rail);
	return pkey_preferred(now.pkeys, now.pkey_count);
}

uint16_t ethernet_group_lid(const union ibv_gid *gid)
{
	uint64_t hash = hash_u64(hash_u64(gid->global.subnet_prefix) ^ gid->global.interface_id);

	return (uint16_t)(FIRST_MULTICAST_LID + hash % MULTICAST_LIDS);
}
