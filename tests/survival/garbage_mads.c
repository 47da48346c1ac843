/* Nonsense that is near enough to sense to reach the connection manager and the subnet's agents. */
#include <sys/socket.h>

#include "base/bytes.h"
#include "control/protocol/cm_queue.h"
#include "control/protocol/umad.h"
#include "garbage.h"
#include "wire/cm_ip.h"

#define CM_COMMANDS 20000
#define MADS_OF_EACH_CLASS 1000

#define METHOD_GET 0x01
#define METHOD_SET 0x02

static struct cm_send plausible_send(const struct address *bystander)
{
	struct cm_message message = {
		.type = below(2) ? CM_REQ : below(CM_TYPE_COUNT),
		.service_id = cm_ip_service_id(RDMA_PS_TCP, BYSTANDERS_PORT + below(2)),
		.qpn = 0x800000 + below(1000),
		.mtu = IBV_MTU_1024,
		.private_data = { 0, 4 << 4 }, /* The header of rdma_cm, for IPv4. */
	};
	struct cm_send send = { .peer.lid = bystander->lid, .is_rdma_cm = (uint8_t)below(2) };

	memcpy(&message.primary.remote_gid, &bystander->gid, sizeof(bystander->gid));
	cm_message_encode(&message, &send.mad);
	return send;
}

static void discard_input(int fd)
{
	char bytes[4096];

	while (recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
		continue;
}

static void open_cm_sockets(struct session *session, int ours[2])
{
	struct message message;
	int theirs[2];

	message_init(&message, REQUEST_CM, NULL, 0);
	for (int i = 0; i < 2; i++) {
		int ends[2];

		assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), errno);
		ours[i] = ends[0];
		message_add_fd(&message, theirs[i] = ends[1]);
	}
	assert_int_equal(session_call(session, &message, sizeof(uint64_t), 0), 0);
	close(theirs[0]);
	close(theirs[1]);
}

/* Or until the agent has ended the session. */
static void await_room(int socket, const _Atomic uint64_t *done, uint64_t serial)
{
	wait_until(serial - *done < VIEW_COMMANDS / 2 || send(socket, "", 1, MSG_NOSIGNAL) < 0);
}

void send_cm_commands(struct peer *test, void *bystander)
{
	struct session *session = join();
	const _Atomic uint64_t *done =
		&session->directory->cm[process_slot(session->self.process)].last_command;
	int sockets[2] = { -1, -1 };
	uint64_t serial = 0;

	for (int i = 0; i < CM_COMMANDS; i++) {
		struct cm_command command = { .key = below(20),
					      .type = below(CM_COMMAND_COUNT + 4) };

		if (i % 1000 == 0) {
			close(sockets[0]);
			close(sockets[1]);
			open_cm_sockets(session, sockets);
			serial = *done;
		}
		if (command.type > CM_COMMAND_COUNT)
			command.type = CM_COMMAND_SEND;
		if (command.type == CM_COMMAND_SEND)
			command.send = plausible_send(bystander);
		else if (command.type == CM_COMMAND_BIND)
			command.bind =
				(struct cm_bind){ .family = AF_INET, .port_space = RDMA_PS_TCP };
		if (below(4) == 0)
			command.key += CM_KEY_OF_AGENT;
		spoil(&command, below(2) ? sizeof(command) : sizeof(command) / 6);
		/* Towards the end of a session it overruns the queue, and gets out of step. */
		serial += 1 + (i % 1000 > 980 ? below(3) : 0);
		cm_queue_put(session->view, serial, &command);
		send(sockets[0], "", 1, MSG_NOSIGNAL);
		if (i % 1000 < 900)
			await_room(sockets[0], done, serial);
		discard_input(sockets[0]);
		if (i / 1000 % 2)
			discard_input(sockets[1]);
	}
}

/* Where a class is served, and the first of some attributes that it has. */
static const struct service {
	uint8_t mgmt_class, version, qpn;
	uint16_t first_attribute;
} services[] = {
	{ 0x01, 1, 0, 0x10 }, /* Subnet management, by LID */
	{ 0x81, 1, 0, 0x10 }, /* and by directed route */
	{ 0x03, 2, 1, 0x11 }, /* Subnet administration */
	{ 0x03, 2, 1, 0x31 }, { 0x04, 1, 1, 0x11 }, /* Performance */
};

/* Returns the program's end. */
static int open_umad(struct session *session, const struct service *service,
		     struct umad_message *model)
{
	struct umad_registration request = {
		.registration = { .qpn = service->qpn,
				  .mgmt_class = service->mgmt_class,
				  .class_version = service->version,
				  .rmpp_version = service->version == 2 },
	};
	struct message message;
	int ends[2];

	assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), errno);
	message_init(&message, REQUEST_UMAD_OPEN, &(struct umad_open){ 0 },
		     sizeof(struct umad_open));
	message_add_fd(&message, ends[1]);
	assert_int_equal(session_call(session, &message, sizeof(request.file), 0), 0);
	close(ends[1]);
	memcpy(&request.file, message.body, sizeof(request.file));
	message_init(&message, REQUEST_UMAD_REGISTER, &request, sizeof(request));
	assert_int_equal(session_call(session, &message, sizeof(model->agent), 0), 0);
	memcpy(&model->agent, message.body, sizeof(model->agent));
	model->file = request.file;
	return ends[0];
}

static void draw_mad(struct umad_message *body, const struct service *service, uint16_t far_lid)
{
	const uint16_t lids[] = { SM_LID, far_lid, UINT16_MAX };
	const struct mad_header header = {
		.base_version = MAD_BASE_VERSION,
		.mgmt_class = service->mgmt_class,
		.class_version = service->version,
		.method = below(2) ? METHOD_GET : (uint8_t)below(0x20),
		.tid = below(UINT32_MAX),
		.attribute = (uint16_t)(service->first_attribute + below(16)),
	};
	uint8_t *mad = body->start.bytes;

	body->peer =
		(struct mad_address){ .qpn = service->qpn, .lid = lids[below(ARRAY_SIZE(lids))] };
	mad_header_encode(&header, &body->start);
	/* The LIDs of a directed route. */
	if (service->mgmt_class == 0x81)
		store_be32(mad + 32, UINT32_MAX);
	spoil(&body->size, sizeof(*body) - offsetof(struct umad_message, size));
	/* A subnet manager's Set would rightly change the bystanders' world. */
	if ((mad[1] & 0x7f) == 0x01 && mad[3] == METHOD_SET)
		mad[3] = METHOD_GET;
}

void send_mads(struct peer *test, void *bystander)
{
	struct session *session = join();
	int accepted = 0;

	for (const struct service *service = services; service < services + ARRAY_SIZE(services);
	     service++) {
		struct umad_message model = { .size = MAD_SIZE, .timeout_ms = 10 };
		int fd = open_umad(session, service, &model);

		for (int i = 0; i < MADS_OF_EACH_CLASS; i++) {
			struct umad_message body = model;
			struct message message;
			int error;

			draw_mad(&body, service, ((const struct address *)bystander)->lid);
			message_init(&message, REQUEST_UMAD_SEND, &body, sizeof(body));
			error = session_call(session, &message, 0, 0);
			assert_int_not_equal(error, -EIO);
			accepted += !error;
			discard_input(fd);
		}
		close(fd);
	}
	assert_in_range(accepted, MADS_OF_EACH_CLASS, INT_MAX);
}
