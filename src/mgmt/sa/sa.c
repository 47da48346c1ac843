/* The built-in subnet administrator: from a request to its handler, and back. */
#include "mgmt/sa/sa.h"

#include <stdlib.h>
#include <string.h>

#include "mgmt/mad/rmpp.h"
#include "mgmt/sa/internal.h"
#include "wire/packet.h"

enum {
	CAN_MULTICAST = 1 << 9,
	CAN_MATCH_CAPABILITIES = 1 << 13,
};

enum {
	KNOWS_EXTENDED_SPEEDS = 1 << 7,
	KNOWS_SEND_ONLY_FULL_MEMBERS = 1 << 12,
};

typedef void handler(struct sa_call *call);

static void describe_class(struct sa_call *call)
{
	uint8_t record[MAX_RECORD_SIZE] = { 0 };

	class_port_info_encode(
		&(struct class_port_info){
			.base_version = MAD_BASE_VERSION,
			.class_version = SA_CLASS_VERSION,
			.capabilities = CAN_MULTICAST | CAN_MATCH_CAPABILITIES,
			.capabilities2 = KNOWS_EXTENDED_SPEEDS | KNOWS_SEND_ONLY_FULL_MEMBERS,
			.response_time = RESPONSE_TIME,
		},
		record);
	sa_add(call, record);
}

/* Ports with one virtual lane have no tables for lanes, and nobody can subscribe to events. */
static void find_none(struct sa_call *call)
{
}

static const struct table {
	uint16_t attribute;
	handler *find, *set, *delete;
	const struct mad_layout *(*parts[RECORD_PARTS])(void);
	size_t size; /* If it has no parts. */
} tables[] = {
	{ ATTRIBUTE_CLASS_PORT_INFO, describe_class, .size = 72 },
	{ SA_NODE_RECORD, sa_find_nodes,
	  .parts = { node_key_layout, node_info_layout, node_description_layout } },
	{ SA_PORT_RECORD, sa_find_ports, .parts = { port_key_layout, port_info_layout } },
	{ SA_SWITCH_RECORD, sa_find_switches, .parts = { node_key_layout, switch_info_layout } },
	{ SA_LINEAR_RECORD, sa_find_linear_tables,
	  .parts = { linear_key_layout, table_block_layout } },
	{ SA_MULTICAST_RECORD, sa_find_multicast_tables,
	  .parts = { multicast_key_layout, table_block_layout } },
	{ SA_SM_RECORD, sa_find_managers, .parts = { node_key_layout, sm_info_layout } },
	{ SA_LINK_RECORD, sa_find_links, .parts = { link_record_layout } },
	{ SA_GUID_RECORD, sa_find_guids, .parts = { guid_key_layout, guid_info_layout } },
	{ SA_PKEY_RECORD, sa_find_pkeys, .parts = { pkey_key_layout, table_block_layout } },
	{ SA_PATH_RECORD, sa_find_paths, .size = PATH_RECORD_SIZE },
	{ SA_MEMBER_RECORD, sa_find_members, sa_join, sa_leave, .parts = { member_record_layout } },
	{ SA_SERVICE_RECORD, sa_find_services, sa_register_service, sa_delete_service,
	  .parts = { service_record_layout } },
	{ SA_SL_TO_VL_RECORD, find_none, .size = 0 },
	{ SA_VL_ARBITRATION_RECORD, find_none, .size = 0 },
	{ SA_INFORM_RECORD, find_none, .size = 0 },
};

static handler *choose_handler(const struct table *table, uint8_t method)
{
	switch (method) {
	case METHOD_GET:
	case METHOD_GET_TABLE:
		return table->find;
	case METHOD_SET:
		return table->set;
	case METHOD_DELETE:
		return table->delete;
	default:
		return NULL;
	}
}

static void execute(struct sa_call *call)
{
	const struct table *table = tables;
	size_t size;

	while (table < tables + ARRAY_SIZE(tables) && table->attribute != call->header.attribute)
		table++;
	if (table == tables + ARRAY_SIZE(tables) || !choose_handler(table, call->header.method)) {
		call->status = STATUS_UNSUPPORTED;
		return;
	}
	size = table->size;
	for (size_t i = 0; i < RECORD_PARTS && table->parts[i]; i++) {
		call->parts[i] = table->parts[i]();
		size += call->parts[i]->size;
	}
	call->record_size = align_up(size, 8);
	choose_handler(table, call->header.method)(call);
	if (!call->status && call->size == SA_DATA_OFFSET &&
	    call->header.method != METHOD_GET_TABLE)
		call->status = STATUS_SA_NO_RECORDS;
}

/* A table is always sent by RMPP, and all else as one MAD. A refusal repeats the query. */
static void respond(struct sa_call *call, struct mad *mad, const struct mad_address *peer)
{
	bool is_table = !call->status && call->header.method == METHOD_GET_TABLE;
	bool has_records = !call->status && call->response;
	struct mad_message message = { .peer = *peer, .bytes = mad->bytes, .size = MAD_SIZE };

	mad_make_response(mad, call->status);
	rmpp_header_encode(&(struct rmpp_header){ .is_active = is_table },
			   mad->bytes + MAD_HEADER_SIZE);
	sa_header_encode(
		&(struct sa_header){ .attribute_offset = has_records ? call->record_size / 8 : 0,
				     .components = call->components },
		mad->bytes + RMPP_PAYLOAD_OFFSET);
	if (is_table)
		message.size = call->size;
	if (has_records && is_table) {
		memcpy(call->response, mad, SA_DATA_OFFSET);
		message.bytes = call->response;
	} else if (has_records) {
		memset(mad->bytes + SA_DATA_OFFSET, 0, MAX_RECORD_SIZE);
		memcpy(mad->bytes + SA_DATA_OFFSET, call->response + SA_DATA_OFFSET,
		       call->record_size);
	}
	client_send(&call->sa->client, &message);
}

static void serve(struct mad_client *client, const struct mad_message *request)
{
	struct sa_call call = { .subnet = client->node->subnet,
				.sa = container_of(client, struct sa, client),
				.size = SA_DATA_OFFSET };
	struct sa_header header;
	struct mad mad = { 0 };

	if (request->has_timed_out)
		return;
	memcpy(&mad, request->bytes, min_u64(request->size, sizeof(mad)));
	mad_header_decode(&call.header, &mad);
	header = sa_header_decode(mad.bytes + RMPP_PAYLOAD_OFFSET);
	call.sm_key = header.sm_key;
	call.components = header.components;
	memcpy(call.query, mad.bytes + SA_DATA_OFFSET, sizeof(call.query));
	execute(&call);
	respond(&call, &mad, &request->peer);
	free(call.response);
}

int sa_start(struct subnet *subnet)
{
	static const struct mad_registration registration = {
		.qpn = GSI_QPN,
		.mgmt_class = CLASS_SA,
		.class_version = SA_CLASS_VERSION,
		.rmpp_version = RMPP_VERSION,
		.methods = { 1 << METHOD_GET | 1 << METHOD_SET | 1 << METHOD_GET_TABLE |
			     1 << METHOD_GET_TRACE_TABLE | 1 << METHOD_GET_MULTI |
			     1 << METHOD_DELETE },
	};
	struct sa *sa = calloc(1, sizeof(*sa));

	if (!sa)
		return -ENOMEM;
	subnet->sa = sa;
	list_init(&sa->groups);
	list_init(&sa->services);
	sa->client.deliver = serve;
	client_register(&sa->client, subnet->switches[0], &registration);
	return sa_groups_init(subnet);
}

void sa_reset(struct subnet *subnet)
{
	sa_groups_clear(subnet, true);
	sa_services_clear(subnet);
	for (uint32_t i = 0; i < subnet->switch_count; i++) {
		struct forwarding *forwarding = subnet->switches[i]->forwarding;

		memset(forwarding->multicast, 0, sizeof(forwarding->multicast));
	}
}

void sa_stop(struct subnet *subnet)
{
	if (!subnet->sa)
		return;
	client_unregister(&subnet->sa->client);
	sa_groups_clear(subnet, false);
	sa_services_clear(subnet);
	hashmap_clear(&subnet->sa->groups_by_mgid);
	free(subnet->sa);
}
