#include "device/engine/port.h"

#include <endian.h>
#include <string.h>

#include "base/random.h"
#include "wire/pkey.h"

void port_copy_tables(struct port *port, const struct directory_host *host)
{
	port->gids[0].global.subnet_prefix = htobe64(host->subnet_prefix);
	for (uint32_t index = 0; index < port->pkey_count; index++)
		port->pkeys[index] = host->pkeys[index];
}

void port_init(struct port *port, const struct session *session)
{
	const struct host_spec *spec = &session->settings.host;

	*port = (struct port){
		.is_ethernet = spec->is_ethernet,
		.profile = &session->settings.profile,
		.mtu = spec->netdev.mtu,
		.gid_count = 1,
		.pkey_count = spec->pkey_count,
		.gids[0].global.interface_id = htobe64(session_guid(session)),
	};
	port_copy_tables(port, session_host(session));
	if (port->is_ethernet)
		memcpy(&port->gids[port->gid_count++], &session_host(session)->address,
		       sizeof(port->gids[0]));
}

int port_find_gid(const struct port *port, const uint8_t *gid)
{
	for (uint32_t index = 0; index < port->gid_count; index++) {
		if (!memcmp(port->gids[index].raw, gid, sizeof(port->gids[index])))
			return (int)index;
	}
	return -ENOENT;
}

int port_pkey_index(const struct session *session, uint16_t pkey)
{
	struct port now;

	port_init(&now, session);
	return pkey_find(now.pkeys, now.pkey_count, pkey);
}

uint16_t port_preferred_pkey(const struct session *session)
{
	struct port now;

	port_init(&now, session);
	return pkey_preferred(now.pkeys, now.pkey_count);
}

uint16_t ethernet_group_lid(const union ibv_gid *gid)
{
	uint64_t hash = hash_u64(hash_u64(gid->global.subnet_prefix) ^ gid->global.interface_id);

	return (uint16_t)(FIRST_MULTICAST_LID + hash % MULTICAST_LIDS);
}
