/* Sends one MAD of a client's transaction. */
#include "mgmt/mad/transaction.h"

#include <string.h>

int client_transmit(struct mad_client *client, const struct mad_address *to, const struct mad *mad)
{
	struct subnet_node *node = client->node;
	const struct in6_addr gid = node_gid(node);
	struct mad_packet packet = {
		.mad = *mad,
		.slid = node_lid(node) |
			lid_path_bits((uint16_t)to->path_bits, node->end->info.lmc),
		.dlid = to->lid,
		.pkey = client->registration.qpn ? node->pkeys[to->pkey_index] : DEFAULT_PKEY,
		.sl = to->sl,
		.source_qpn = client->registration.qpn,
		.dest_qpn = to->qpn,
		.has_grh = to->has_grh && client->registration.qpn,
		.grh = { .traffic_class = to->traffic_class,
			 .hop_limit = to->hop_limit,
			 .flow_label = to->flow_label },
	};

	memcpy(packet.grh.sgid, &gid, GID_SIZE);
	memcpy(packet.grh.dgid, &to->gid, GID_SIZE);
	return subnet_transmit(node, &packet);
}

void client_reply_rmpp(struct mad_client *client, const struct mad_address *peer,
		       const struct mad *received, struct rmpp_header reply)
{
	struct mad_header header;
	struct mad mad;

	mad_header_decode(&header, received);
	mad = rmpp_reply(received, rmpp_data_offset(header.mgmt_class), reply);
	client_transmit(client, peer, &mad);
}
