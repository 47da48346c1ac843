#include "link/capture/recorder.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/log.h"
#include "control/capture.h"

/* A process has one session at a time. This outlives it, for the sake of finish_at_exit(). */
static struct {
	struct session *session;
	struct settings settings;
	uint64_t id;
	_Atomic pid_t recorder; /* This process while it records, and then 0. */
	struct guarded_fd socket;
	struct capture_record record;
} capture;

static void warn(const char *reason)
{
	log_error("warning: the capture to %.500s has stopped: %s", capture.settings.pcap, reason);
}

/*
 * Stops recording, waits until the file has all that was recorded, and says if it has not. It has a
 * connection of its own, and so needs no lock.
 */
static void finish(void)
{
	struct message message;
	struct client client;

	if (atomic_exchange(&capture.recorder, 0) != getpid())
		return;
	if (client_connect(&client, &capture.settings)) {
		warn("the fabric's agent has gone");
		return;
	}
	message_init(&message, REQUEST_CAPTURE_FLUSH, &capture.id, sizeof(capture.id));
	if (client_call(&client, &message, 0, 0))
		warn(message.body);
	client_close(&client);
}

/* This runs after those with no priority, which may still send. */
__attribute__((destructor(200))) static void finish_at_exit(void)
{
	if (capture.recorder)
		finish();
}

/* Prints the cause of a failure. */
static int obtain_socket(void)
{
	int error, file = capture_file_open(capture.settings.pcap, false);
	struct message message;

	if (file < 0)
		return file;
	message_init(&message, REQUEST_CAPTURE, NULL, 0);
	message_add_fd(&message, file);
	error = session_call(capture.session, &message, sizeof(capture.id), 1);
	sys_close(file);
	if (error) {
		warn(message.size ? message.body : strerror(-error));
		return error;
	}
	memcpy(&capture.id, message.body, sizeof(capture.id));
	guarded_fd_adopt(&capture.socket, sys_above_stdio(message.fds[0]));
	return 0;
}

/* Waits for room, since a capture with gaps would mislead. */
static long send_record(int socket)
{
	for (;;) {
		long sent = sys_call(sendto, socket, &capture.record,
				     capture_record_size(&capture.record),
				     MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);

		if (sent != -EAGAIN)
			return sent;
		if (!sys_wait_fd(socket, POLLOUT, clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S))
			return -ETIMEDOUT;
	}
}

static void submit(void)
{
	long sent;

	if (!capture.recorder)
		return;
	if (guarded_fd_get(&capture.socket) < 0 && obtain_socket()) {
		capture.recorder = 0;
		return;
	}
	sent = send_record(capture.socket.fd);
	if (sent == -EPIPE || sent == -ECONNRESET) {
		finish();
	} else if (sent < 0) {
		capture.recorder = 0;
		warn(strerror((int)-sent));
	}
}

void recorder_add_packet(struct frame_route route, struct packet packet, const uint8_t *payload)
{
	if (packet.flags & PACKET_HAS_GRH) {
		if (packet.length < GRH_SIZE)
			return;
		(route.is_ethernet ? roce_decode_grh : grh_decode)(&route.grh, payload);
		route.is_global = true;
		packet.length -= GRH_SIZE;
		payload += GRH_SIZE;
	}
	for (uint32_t i = 0, count = frame_count(&packet); i < count && capture.recorder; i++) {
		capture_record_frame(&capture.record, &route, &packet, payload, i);
		submit();
	}
}

void recorder_add_frame(const struct udp_frame *frame, uint64_t origin)
{
	capture_record_udp(&capture.record, &frame->envelope, frame->bytes, frame->size, origin);
	submit();
}

bool recorder_start(struct session *session)
{
	capture.session = session;
	capture.settings = session->settings;
	if (obtain_socket())
		return false;
	capture.recorder = getpid();
	session->view->capture_id = capture.id;
	return true;
}

void recorder_stop(void)
{
	finish();
	guarded_fd_close(&capture.socket);
}

void recorder_disown(void)
{
	capture.recorder = 0;
	guarded_fd_close(&capture.socket);
}
