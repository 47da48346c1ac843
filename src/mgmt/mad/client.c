/* Registration, and the choice of the client that gets a MAD. The rules are Linux's. */
#include <string.h>

#include "base/bitmap.h"
#include "base/bytes.h"
#include "mgmt/mad/transaction.h"
#include "wire/cm.h"
#include "wire/packet.h"

#define CLASS_LIMIT 0x50
#define CLASS_VERSION_LIMIT 0x83
#define OUI_MASK 0xffffff

static bool shares_class(const struct mad_registration *a, const struct mad_registration *b)
{
	return a->mgmt_class == b->mgmt_class && a->class_version == b->class_version &&
	       (!mad_class_has_oui(a->mgmt_class) || a->oui == b->oui);
}

static struct mad_client *find_server(const struct subnet_node *node,
				      const struct mad_registration *wanted)
{
	list_for_each(client, &node->clients, struct mad_client, sibling) {
		const struct mad_registration *held = &client->registration;

		if (wanted->mgmt_class && shares_class(held, wanted) &&
		    (held->methods[0] & wanted->methods[0] ||
		     held->methods[1] & wanted->methods[1]))
			return client;
	}
	return NULL;
}

/* The connection manager is no client here, but on Linux it is. */
static bool belongs_to_cm(const struct mad_registration *wanted)
{
	return wanted->mgmt_class == CM_CLASS && wanted->class_version == CM_CLASS_VERSION &&
	       wanted->methods[0] >> MAD_METHOD_SEND & 1;
}

static const struct mad_refusal *check_registration(const struct mad_registration *wanted)
{
	static const struct mad_refusal
		bad_qp = { -EINVAL, "SMPs use QP 0, and all other classes QP 1" },
		bad_class = { -EINVAL, "there is no such class or class version" },
		bad_oui = { -EINVAL, "a class from 0x30 to 0x4f needs an OUI of 24 bits" },
		bad_rmpp = { -EINVAL,
			     "RMPP has only version 1, and only for a class that uses it" };
	uint8_t class = wanted->mgmt_class;

	if (wanted->qpn > GSI_QPN || (class && mad_class_is_smp(class) != (wanted->qpn == SMI_QPN)))
		return &bad_qp;
	if (wanted->rmpp_version > RMPP_VERSION || (!class && wanted->does_own_rmpp) ||
	    (class && wanted->rmpp_version && !rmpp_data_offset(class)))
		return &bad_rmpp;
	if (class && (wanted->class_version >= CLASS_VERSION_LIMIT ||
		      (class >= CLASS_LIMIT && class != CLASS_DIRECTED_SMP)))
		return &bad_class;
	if (mad_class_has_oui(class) && (!wanted->oui || wanted->oui > OUI_MASK))
		return &bad_oui;
	return NULL;
}

const struct mad_refusal *client_register(struct mad_client *client, struct subnet_node *node,
					  const struct mad_registration *registration)
{
	static const struct mad_refusal taken = {
		-EINVAL, "another agent on this host serves one of those methods"
	};
	const struct mad_refusal *refusal = check_registration(registration);

	if (refusal)
		return refusal;
	if (find_server(node, registration) || belongs_to_cm(registration))
		return &taken;
	*client = (struct mad_client){
		.node = node,
		.registration = *registration,
		.id = ++node->subnet->last_client,
		.deliver = client->deliver,
	};
	list_init(&client->sends);
	list_init(&client->receptions);
	list_append(&node->clients, &client->sibling);
	return NULL;
}

void client_unregister(struct mad_client *client)
{
	if (!client->node)
		return;
	sends_cancel(client);
	receptions_cancel(client);
	list_remove(&client->sibling);
	client->node = NULL;
}

static struct mad_client *find_client(const struct subnet_node *node,
				      const struct mad_header *header, const struct mad *mad)
{
	struct mad_registration wanted = {
		.mgmt_class = header->mgmt_class,
		.class_version = header->class_version,
		.oui = load_be32(mad->bytes + RMPP_PAYLOAD_OFFSET) & OUI_MASK,
	};

	if (!mad_is_response(header)) {
		bitmap_assign(wanted.methods, header->method, true);
		return find_server(node, &wanted);
	}
	list_for_each(client, &node->clients, struct mad_client, sibling) {
		if (client->id == header->tid >> 32)
			return client;
	}
	return NULL;
}

static struct mad_address sender_of(const struct subnet_node *node, const struct mad_packet *packet)
{
	struct mad_address sender = { .qpn = packet->source_qpn,
				      .path_bits = lid_path_bits(packet->dlid, node->end->info.lmc),
				      .lid = packet->slid,
				      .sl = packet->sl };

	if (packet->source_qpn != SMI_QPN)
		sender.pkey_index = (uint16_t)node_match_pkey(node, packet->pkey);
	if (packet->has_grh) {
		sender.has_grh = true;
		sender.hop_limit = UINT8_MAX;
		sender.traffic_class = packet->grh.traffic_class;
		sender.flow_label = packet->grh.flow_label;
		memcpy(&sender.gid, packet->grh.sgid, GID_SIZE);
	}
	return sender;
}

bool clients_receive(struct subnet_node *node, const struct mad_header *header,
		     const struct mad_packet *packet)
{
	struct mad_client *client = find_client(node, header, &packet->mad);
	const struct mad_message message = { .peer = sender_of(node, packet),
					     .bytes = packet->mad.bytes,
					     .size = MAD_SIZE };
	struct rmpp_header rmpp;

	if (!client)
		return false;
	if (!client_wants_rmpp(client) || !mad_is_rmpp(header->mgmt_class, message.bytes))
		return client_complete(client, header, &message);
	rmpp = rmpp_header_decode(message.bytes + MAD_HEADER_SIZE);
	if (rmpp.version == RMPP_VERSION && rmpp.type == RMPP_DATA)
		reception_receive(client, header, &message.peer, &packet->mad);
	else
		send_receive_control(client, header, &message.peer, &packet->mad);
	return true;
}
