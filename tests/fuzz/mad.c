/*
 * The input is a series of steps: a byte that says what the program does, and a MAD from a peer.
 * They go through the decoders and the connection manager, which must send only what decodes.
 */
#include "cm/cm.h"
#include "cm/view.h"
#include "fuzz.h"
#include "mad_subnet.h"
#include "wire/cm_ip.h"

static const struct cm_port port = { .ca_guid = 1 };
static const struct cm_address peer = { .gid.s6_addr = { 0x20, 1, 0xd, 0xb8, [15] = 2 } };

/* The program owns at most one connection. */
static struct cm_conn *owned;
static struct cm_view view;

static void transmit(struct cm *cm, const struct cm_port *from, const struct cm_address *to,
		     const struct mad *mad)
{
	struct cm_message message;

	require(cm_message_decode(&message, mad));
}

static int request(struct cm *cm, struct cm_conn *conn, const struct cm_message *message)
{
	if (owned)
		return message->type == CM_REQ ? CM_REJ_CONSUMER : CM_SIDR_REJECT;
	conn->owner = &view;
	owned = conn;
	view = (struct cm_view){ 0 };
	cm_view_told(&view, CM_GOT(message->type), message);
	return 0;
}

static void report(struct cm *cm, struct cm_conn *conn, unsigned int input, const struct mad *mad)
{
	struct cm_message message = { 0 };
	struct ib_uverbs_qp_attr attr;

	require(conn == owned && (!mad || cm_message_decode(&message, mad)));
	cm_view_told(&view, input, &message);
	for (uint32_t state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		cm_view_qp_attr(&view, state, &attr);
}

static const struct cm_port *local_peer(struct cm *cm, const struct cm_conn *conn)
{
	return NULL;
}

static void check_decoders(const struct mad *mad)
{
	struct cm_message message;
	struct cm_ip_header header;
	struct path_record path;
	struct mad once, twice;

	path_record_decode(&path, mad->bytes + MAD_SIZE - PATH_RECORD_SIZE);
	if (!cm_message_decode(&message, mad))
		return;
	cm_ip_header_decode(&header, message.private_data);
	cm_message_encode(&message, &once);
	require(cm_message_decode(&message, &once));
	cm_message_encode(&message, &twice);
	require(!memcmp(&once, &twice, sizeof(once)));
}

static void act(struct cm *cm, unsigned int action, uint64_t now_ns)
{
	struct cm_message message = { .type = action, .mtu = IBV_MTU_1024, .max_cm_retries = 2 };

	if (!owned && (action == CM_REQ || action == CM_SIDR_REQ)) {
		owned = cm_conn_create(cm, &port, &peer, &view);
		view = (struct cm_view){ 0 };
	}
	if (!owned)
		return;
	if (action < CM_TYPE_COUNT) {
		if (!cm_send(cm, owned, &message, now_ns))
			cm_view_sent(&view, &message);
	} else if (action == CM_TYPE_COUNT) {
		cm_data_arrived(cm, owned, now_ns);
	} else if (action == CM_TYPE_COUNT + 1) {
		cm_conn_release(cm, owned, now_ns);
		owned = NULL;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct cm_ops ops = {
		.transmit = transmit, .request = request, .report = report, .local_peer = local_peer
	};
	struct input input = { data, size };
	uint64_t now_ns = NS_PER_S;
	struct cm cm;

	if (size && data[0] == FOR_SUBNET) {
		take_byte(&input);
		fuzz_subnet(&input);
		return 0;
	}
	cm_init(&cm, &ops, 0);
	owned = NULL;
	while (input.size) {
		uint8_t step = take_byte(&input);
		struct mad mad;

		act(&cm, step & 0xf, now_ns);
		now_ns += (step >> 4) * NS_PER_S;
		while (cm_run_timer(&cm, now_ns))
			continue;
		take_bytes(&input, &mad, sizeof(mad));
		check_decoders(&mad);
		cm_receive(&cm, &port, &peer, &mad, now_ns);
	}
	cm_destroy(&cm);
	return 0;
}
