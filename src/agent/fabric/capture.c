#include "agent/fabric/capture.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/fabric/host.h"
#include "base/bitmap.h"
#include "control/capture.h"

/* The connections of the last process are still being taken down after it has gone. */
#define LINGER_NS NS_PER_S
/* More than the socket holds, so that one turn leaves nothing that was sent before it began. */
#define RECORDS_PER_TURN 4096
#define SOCKET_BYTES (256 * 1024)
#define BUFFER_BYTES (64 * 1024)

struct capture {
	struct list node;
	struct agent *agent;
	uint64_t id;
	int file;
	int error; /* Why it has stopped. */
	struct watch records;
	int senders_end;

	uint32_t process_count;
	struct timer linger;
	uint64_t hosts[MAX_HOSTS / 64]; /* Those on which it has had a process. */
	uint32_t mad_psn;

	size_t used;
	uint8_t buffer[BUFFER_BYTES];
};

/* This is how the senders learn that the capture has stopped. */
static void close_socket(struct capture *capture)
{
	if (capture->records.fd >= 0)
		loop_unwatch(&capture->agent->loop, &capture->records);
	sys_close(capture->records.fd);
	sys_close(capture->senders_end);
	capture->records.fd = capture->senders_end = -1;
}

static void flush(struct capture *capture)
{
	if (capture->used && !capture->error)
		capture->error = capture_file_append(capture->file, capture->buffer, capture->used);
	capture->used = 0;
	if (capture->error)
		close_socket(capture);
}

static void add(struct capture *capture, const struct capture_record *record)
{
	if (record->origin && capture_file_is_claimed(capture->file, record->origin))
		return;
	if (capture->used + record->size + PCAPNG_MAX_FRAME_OVERHEAD > BUFFER_BYTES)
		flush(capture);
	capture->used += pcapng_encode_frame(capture->buffer + capture->used, record->interface,
					     record->time_ns, record->frame, record->size);
}

static bool is_well_formed(const struct capture_record *record, size_t size)
{
	return size >= offsetof(struct capture_record, frame) && record->size <= FRAME_MAX_SIZE &&
	       size == capture_record_size(record) && record->interface < PCAPNG_INTERFACE_COUNT;
}

static void drain(struct capture *capture)
{
	struct capture_record record;

	for (int i = 0; i < RECORDS_PER_TURN && !capture->error; i++) {
		ssize_t size = recv(capture->records.fd, &record, sizeof(record), MSG_DONTWAIT);

		if (size < 0)
			break;
		if (is_well_formed(&record, (size_t)size))
			add(capture, &record);
	}
	flush(capture);
}

static void records_ready(struct watch *watch, uint32_t events)
{
	drain(container_of(watch, struct capture, records));
}

static void destroy(struct capture *capture)
{
	drain(capture);
	close_socket(capture);
	sys_close(capture->file);
	timer_stop(&capture->linger);
	list_remove(&capture->node);
	free(capture);
}

static void end_lingering(struct timer *timer, uint64_t now_ns)
{
	destroy(container_of(timer, struct capture, linger));
}

/* Keeps the file that came with @call. Returns NULL if memory or descriptors are short. */
static struct capture *create(struct call *call, uint64_t id)
{
	struct capture *capture = calloc(1, sizeof(*capture));
	int ends[2];

	if (!capture || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
		free(capture);
		return NULL;
	}
	setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BYTES }, sizeof(int));
	signal(SIGXFSZ, SIG_IGN);
	capture->agent = call->agent;
	capture->id = id;
	capture->file = call->request.fds[0];
	call->request.fds[0] = -1;
	capture->records = (struct watch){ .fd = ends[0], .ready = records_ready };
	capture->senders_end = ends[1];
	timer_init(&capture->linger, end_lingering);
	list_append(&call->agent->captures, &capture->node);
	if (loop_watch(&call->agent->loop, &capture->records, EPOLLIN)) {
		destroy(capture);
		return NULL;
	}
	return capture;
}

/* The latest for that file. Any earlier one has stopped. */
static struct capture *find(const struct agent *agent, uint64_t id)
{
	struct capture *latest = NULL;

	list_for_each(capture, &agent->captures, struct capture, node) {
		if (capture->id == id)
			latest = capture;
	}
	return latest;
}

/* Returns false if create() fails. */
static bool enrol(struct call *call, struct process *process)
{
	uint64_t id = capture_file_id(call->request.fds[0]);
	struct capture *capture = find(call->agent, id);

	if (!capture || (capture->error && !capture->process_count))
		capture = create(call, id);
	if (!capture)
		return false;
	timer_stop(&capture->linger);
	capture->process_count++;
	bitmap_assign(capture->hosts, process->host->index, true);
	process->capture = capture;
	capture_note_number(process, GSI_QPN);
	return true;
}

static int refuse_if_stopped(struct call *call, const struct capture *capture)
{
	return capture->error ? refuse(call, -EIO, "%s", strerror(-capture->error)) : 0;
}

int serve_capture(struct call *call)
{
	struct process *process = call->client->process;
	struct stat status;
	int error;

	/* Writing to anything else could block. */
	if (sys_fstat(call->request.fds[0], &status) || !S_ISREG(status.st_mode))
		return refuse(call, -EINVAL, "it is not a regular file");
	if (!process->capture && !enrol(call, process))
		return refuse(call, -ENOMEM, "the agent has run out of memory or descriptors");
	error = refuse_if_stopped(call, process->capture);
	if (error)
		return error;
	message_set_body(&call->reply, &process->capture->id, sizeof(process->capture->id));
	message_add_fd(&call->reply, process->capture->senders_end);
	return 0;
}

int serve_capture_flush(struct call *call)
{
	struct capture *capture;
	uint64_t id;

	memcpy(&id, call->request.body, sizeof(id));
	capture = find(call->agent, id);
	if (!capture)
		return refuse(call, -ENOENT, "the fabric's agent has gone");
	drain(capture);
	return refuse_if_stopped(call, capture);
}

void capture_note_number(const struct process *process, uint32_t qpn)
{
	const struct host_spec *host = &process->host->spec;

	if (process->capture && host->uses_udp)
		capture_file_claim(process->capture->file,
				   capture_origin(host->address.s6_addr, qpn));
}

void capture_release(struct process *process)
{
	struct capture *capture = process->capture;

	if (capture && !--capture->process_count)
		timer_start(&capture->agent->loop, &capture->linger, clock_now_ns() + LINGER_NS);
	process->capture = NULL;
}

void captures_close(struct agent *agent)
{
	list_for_each_safe(capture, &agent->captures, struct capture, node)
		destroy(capture);
}

static bool covers(const struct capture *capture, const struct host *host)
{
	return bitmap_test(capture->hosts, host->first->index);
}

/* The caller has drained the socket, so that what the processes did before comes before. */
static void add_at_once(struct capture *capture, const struct capture_record *record)
{
	add(capture, record);
	flush(capture);
}

static void record_mad(struct capture *capture, const struct host *from, struct cm_address to,
		       const struct mad *mad, bool is_corrupt)
{
	const struct in6_addr source = host_gid(from);
	struct frame_route route = {
		.is_ethernet = from->spec.is_ethernet,
		.slid = from->port.lid,
		.grh.hop_limit = ROCE_HOP_LIMIT,
	};
	struct packet packet = mad_packet(capture->mad_psn++);
	struct capture_record record;

	packet.dlid = to.lid;
	packet.flags |= is_corrupt ? PACKET_IS_CORRUPT : 0;
	if (to.pkey)
		packet.pkey = to.pkey;
	memcpy(route.grh.sgid, &source, GID_SIZE);
	memcpy(route.grh.dgid, &to.gid, GID_SIZE);
	drain(capture);
	capture_record_frame(&record, &route, &packet, (const uint8_t *)mad, 0);
	add_at_once(capture, &record);
}

void capture_mad(struct agent *agent, const struct host *from, const struct host *to,
		 const struct cm_address *address, const struct mad *mad, bool is_corrupt)
{
	list_for_each(capture, &agent->captures, struct capture, node) {
		if (covers(capture, from) || (to && covers(capture, to)))
			record_mad(capture, from,
				   to ? (struct cm_address){ host_gid(to), to->port.lid,
							     address->pkey } :
					*address,
				   mad, is_corrupt);
	}
}

static void record_subnet_mad(struct capture *capture, const struct mad_packet *mad)
{
	const struct frame_route route = {
		.is_global = mad->has_grh,
		.lane = mad->source_qpn == SMI_QPN ? MANAGEMENT_LANE : 0,
		.slid = mad->slid,
		.grh = mad->grh,
	};
	struct packet packet = mad_packet(capture->mad_psn++);
	struct capture_record record;

	packet.dlid = mad->dlid;
	packet.sl = mad->sl;
	packet.pkey = mad->pkey;
	packet.dest_qpn = mad->dest_qpn;
	packet.src_qpn = mad->source_qpn;
	if (mad->source_qpn == SMI_QPN)
		packet.qkey = 0;
	drain(capture);
	capture_record_frame(&record, &route, &packet, mad->mad.bytes, 0);
	add_at_once(capture, &record);
}

void capture_subnet_mad(struct agent *agent, const struct host *from, const struct host *to,
			const struct mad_packet *mad)
{
	list_for_each(capture, &agent->captures, struct capture, node) {
		if ((from && covers(capture, from)) || (to && covers(capture, to)))
			record_subnet_mad(capture, mad);
	}
}

void capture_udp(struct agent *agent, const struct host *host, const struct envelope *envelope,
		 const uint8_t *packet, size_t size, uint64_t origin)
{
	struct capture_record record;

	list_for_each(capture, &agent->captures, struct capture, node) {
		if (!covers(capture, host))
			continue;
		drain(capture);
		capture_record_udp(&record, envelope, packet, size, origin);
		add_at_once(capture, &record);
	}
}
