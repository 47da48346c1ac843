/* What read(), write() and ioctl() mean on a umad descriptor. The errors are Linux's. */
#include <endian.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <string.h>
#include <sys/socket.h>

#include "base/log.h"
#include "device/engine/engine.h"
#include "preload/umad/umad.h"

int umad_file_call(struct umad_file *file, struct message *message, size_t reply_size)
{
	struct engine *engine = file->engine;

	/* A child shares its parent's file, but needs its own way to the agent. */
	if (file->pid != getpid()) {
		if (engine_get(&engine))
			return -EIO;
		file->engine = engine;
		file->pid = getpid();
	}
	return session_call(&engine->session, message, reply_size, 0);
}

/* The older header is the start of the newer one. */
static size_t header_size(const struct umad_file *file)
{
	return file->has_pkey_index ? sizeof(struct ib_user_mad_hdr) :
				      sizeof(struct ib_user_mad_hdr_old);
}

static struct ib_user_mad_hdr header_of(const struct umad_file *file,
					const struct umad_message *body)
{
	const struct mad_address *peer = &body->peer;
	struct ib_user_mad_hdr header = {
		.id = body->agent,
		.status = body->has_timed_out ? ETIMEDOUT : 0,
		.timeout_ms = body->timeout_ms,
		.retries = body->retries,
		.length = (uint32_t)header_size(file) + body->size,
		.qpn = htobe32(peer->qpn),
		.lid = htobe16(peer->lid),
		.sl = peer->sl,
		.path_bits = (uint8_t)peer->path_bits,
		.grh_present = peer->has_grh,
		.hop_limit = peer->hop_limit,
		.traffic_class = peer->traffic_class,
		.flow_label = htobe32(peer->flow_label),
		.pkey_index = peer->pkey_index,
	};

	memcpy(header.gid, &peer->gid, sizeof(header.gid));
	return header;
}

static struct mad_address address_of(const struct ib_user_mad_hdr *header)
{
	struct mad_address address = {
		.flow_label = be32toh(header->flow_label),
		.qpn = be32toh(header->qpn),
		.path_bits = header->path_bits,
		.lid = be16toh(header->lid),
		.pkey_index = header->pkey_index,
		.sl = header->sl & 0xf,
		.has_grh = header->grh_present != 0,
		.hop_limit = header->hop_limit,
		.traffic_class = header->traffic_class,
	};

	memcpy(&address.gid, header->gid, sizeof(address.gid));
	return address;
}

static int peek(int fd, struct umad_message *body)
{
	char bytes[sizeof(struct message_header) + sizeof(*body)];
	long size =
		sys_call(recvfrom, fd, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT, NULL, NULL);

	if (size != sizeof(bytes))
		return size < 0 ? (int)size : -ECONNRESET;
	memcpy(body, bytes + sizeof(struct message_header), sizeof(*body));
	return 0;
}

static int take(int fd, const struct umad_message *body, void *bytes)
{
	struct message message;
	int error;

	/* With no room for its descriptor, a long message would be lost. */
	if (body->size > MAD_SIZE) {
		int spare = sys_open("/", O_PATH);

		if (spare < 0)
			return spare;
		sys_close(spare);
	}
	error = message_receive(fd, &message);
	if (!error)
		error = umad_message_unpack(&message, body, bytes);
	message_close_fds(&message);
	return error;
}

/* A buffer that is too small for a long message gets its first segment, and so its length. */
static long read_message(const struct umad_file *file, void *buffer, size_t size)
{
	size_t start = header_size(file);
	struct ib_user_mad_hdr header;
	struct umad_message body;
	int error = size < start ? -EINVAL : peek(file->fd.fd, &body);

	if (error)
		return error;
	if (size < start + min_u32(body.size, MAD_SIZE))
		return log_fail(-EINVAL, "umad_recv: %zu bytes have no room for a MAD",
				size - start);
	header = header_of(file, &body);
	memcpy(buffer, &header, start);
	if (size < start + body.size) {
		memcpy((char *)buffer + start, &body.start, MAD_SIZE);
		return -ENOSPC;
	}
	error = take(file->fd.fd, &body, (char *)buffer + start);
	return error ? error : (long)(start + body.size);
}

static void set_record_lock(int fd, short type)
{
	while (sys_call(fcntl, fd, F_SETLKW, &(struct flock){ .l_type = type }) == -EINTR)
		;
}

/* Another process with this descriptor must not take the message that has been peeked at. */
long umad_file_read(struct umad_file *file, void *buffer, size_t size)
{
	long result;

	set_record_lock(file->fd.fd, F_WRLCK);
	result = read_message(file, buffer, size);
	set_record_lock(file->fd.fd, F_UNLCK);
	return result;
}

long umad_file_write(struct umad_file *file, const void *buffer, size_t size)
{
	size_t start = header_size(file);
	struct ib_user_mad_hdr header = { 0 };
	struct message request, reply;
	struct umad_message body;
	int error;

	if (size < start || size - start > RMPP_MAX_SIZE)
		return log_fail(-EINVAL, "umad_send: %zu bytes are no header and message", size);
	memcpy(&header, buffer, start);
	if (header.grh_present && header.gid_index)
		return log_fail(-EINVAL, "umad_send: the port has no GID %u", header.gid_index);
	body = (struct umad_message){
		.file = file->id,
		.agent = header.id,
		.size = (uint32_t)(size - start),
		.timeout_ms = header.timeout_ms,
		.retries = header.retries,
		.peer = address_of(&header),
	};
	error = umad_message_pack(&request,
				  body.size > MAD_SIZE ? REQUEST_UMAD_SEND_LONG : REQUEST_UMAD_SEND,
				  &body, (const char *)buffer + start);
	reply = request;
	if (!error)
		error = umad_file_call(file, &reply, 0);
	message_close_fds(&request);
	return error ? error : (long)size;
}

static int register_agent(struct umad_file *file, const struct mad_registration *registration,
			  uint32_t *id)
{
	const struct umad_registration request = { .file = file->id,
						   .registration = *registration };
	struct message message;
	int error;

	message_init(&message, REQUEST_UMAD_REGISTER, &request, sizeof(request));
	error = umad_file_call(file, &message, sizeof(*id));
	if (error)
		return error;
	memcpy(id, message.body, sizeof(*id));
	file->has_registered = true;
	return 0;
}

static int register_first_form(struct umad_file *file, struct ib_user_mad_reg_req *request)
{
	struct mad_registration registration = {
		.oui = (uint32_t)(request->oui[0] << 16 | request->oui[1] << 8 | request->oui[2]),
		.qpn = request->qpn,
		.mgmt_class = request->mgmt_class,
		.class_version = request->mgmt_class_version,
		.rmpp_version = request->rmpp_version,
	};

	memcpy(registration.methods, request->method_mask, sizeof(registration.methods));
	return register_agent(file, &registration, &request->id);
}

/* A program that uses this one first gets the newer header without asking. */
static int register_second_form(struct umad_file *file, struct ib_user_mad_reg_req2 *request)
{
	const struct mad_registration registration = {
		.methods = { request->method_mask[0], request->method_mask[1] },
		.oui = request->oui,
		.qpn = (uint8_t)min_u32(request->qpn, UINT8_MAX),
		.mgmt_class = request->mgmt_class,
		.class_version = request->mgmt_class_version,
		.rmpp_version = request->rmpp_version,
		.does_own_rmpp = request->flags & IB_USER_MAD_USER_RMPP,
	};
	bool is_first = !file->has_registered;
	int error;

	if (request->flags & ~IB_USER_MAD_REG_FLAGS_CAP) {
		log_reason("umad_register2: there are no flags 0x%x", request->flags);
		request->flags = IB_USER_MAD_REG_FLAGS_CAP;
		return -EINVAL;
	}
	error = register_agent(file, &registration, &request->id);
	file->has_pkey_index |= is_first && !error;
	return error;
}

static int unregister_agent(struct umad_file *file, const uint32_t *id)
{
	const struct umad_registration request = { .file = file->id, .agent = *id };
	struct message message;

	message_init(&message, REQUEST_UMAD_UNREGISTER, &request, sizeof(request));
	return umad_file_call(file, &message, 0);
}

static int enable_pkey_index(struct umad_file *file)
{
	if (file->has_registered)
		return log_fail(-EINVAL, "umad: P_Key indexes must be enabled before any agent");
	file->has_pkey_index = true;
	return 0;
}

long umad_file_ioctl(struct umad_file *file, unsigned long request, void *argument)
{
	/* The kernel looks at 32 bits, and some callers extend the sign. */
	switch ((uint32_t)request) {
	case IB_USER_MAD_ENABLE_PKEY:
		return enable_pkey_index(file);
	case IB_USER_MAD_REGISTER_AGENT:
		return argument ? register_first_form(file, argument) : -EFAULT;
	case IB_USER_MAD_REGISTER_AGENT2:
		return argument ? register_second_form(file, argument) : -EFAULT;
	case IB_USER_MAD_UNREGISTER_AGENT:
		return argument ? unregister_agent(file, argument) : -EFAULT;
	default:
		return -ENOTTY;
	}
}
