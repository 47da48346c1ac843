#include "cli/cluster/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>

#include "cli/cluster/protocol.h"

/* No more than a pipe that is ready will take without blocking. */
struct stream {
	int from, to; /* Both are -1 once it has ended. */
	size_t done, size;
	char bytes[PIPE_BUF];
};

enum {
	WATCH_SOCKET = 3,
	WATCH_SIGNALS,
	WATCH_COUNT
};

static struct termios original_modes;
static bool is_raw;

static void restore_terminal(void)
{
	if (is_raw)
		tcsetattr(STDIN_FILENO, TCSADRAIN, &original_modes);
}

static void check(int result, const char *call)
{
	if (result >= 0)
		return;
	fprintf(stderr, "ssh: %s: %s\n", call, strerror(errno));
	_exit(EXIT_SSH_FAILED);
}

static void copy_window_size(int terminal)
{
	struct winsize size;

	if (!ioctl(STDIN_FILENO, TIOCGWINSZ, &size))
		ioctl(terminal, TIOCSWINSZ, &size);
}

static void open_terminal(struct relay *relay)
{
	bool has_own = !tcgetattr(STDIN_FILENO, &original_modes);
	int master, slave;

	check(openpty(&master, &slave, NULL, has_own ? &original_modes : NULL, NULL), "openpty");
	copy_window_size(master);
	*relay = (struct relay){ .far = { slave, dup(slave), dup(slave) },
				 .near = { dup(master), master, -1 },
				 .is_terminal = true };
}

void relay_open(struct relay *relay, bool wants_terminal)
{
	*relay = (struct relay){ 0 };
	if (wants_terminal)
		open_terminal(relay);
	for (int fd = 0; !wants_terminal && fd < 3; fd++) {
		int ends[2];

		check(pipe(ends), "pipe");
		relay->far[fd] = ends[fd != STDIN_FILENO];
		relay->near[fd] = ends[fd == STDIN_FILENO];
	}
	fcntl(relay->near[STDIN_FILENO], F_SETFL, O_NONBLOCK);
}

/* Keys such as Ctrl-C are then the remote terminal's. Returns a descriptor for signals, or -1. */
static int enter_raw_mode(void)
{
	static const int numbers[] = { SIGWINCH, SIGHUP, SIGINT, SIGQUIT, SIGTERM };
	struct termios raw = original_modes;
	sigset_t signals;

	if (!isatty(STDIN_FILENO))
		return -1;
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&signals, numbers[i]);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	cfmakeraw(&raw);
	is_raw = !tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
	return signalfd(-1, &signals, 0);
}

static void serve_signal(int signals, int terminal)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) <= 0)
		return;
	if (info.ssi_signo == SIGWINCH) {
		copy_window_size(terminal);
		return;
	}
	restore_terminal();
	_exit(EXIT_SSH_FAILED);
}

/* Whoever is at either end learns of it, by the end of its file or by SIGPIPE. */
static void stream_end(struct stream *stream)
{
	int null = open("/dev/null", O_RDWR);
	const int ends[] = { stream->from, stream->to };

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		if (ends[i] > STDERR_FILENO)
			close(ends[i]);
		else if (ends[i] == STDOUT_FILENO && !is_raw)
			dup2(null, ends[i]);
	}
	sys_close(null);
	stream->from = stream->to = -1;
}

static struct pollfd stream_watch(const struct stream *stream)
{
	return stream->done < stream->size ? (struct pollfd){ stream->to, POLLOUT, 0 } :
					     (struct pollfd){ stream->from, POLLIN, 0 };
}

static void stream_advance(struct stream *stream)
{
	bool writes = stream->done < stream->size;
	ssize_t count = writes ? write(stream->to, stream->bytes + stream->done,
				       stream->size - stream->done) :
				 read(stream->from, stream->bytes, sizeof(stream->bytes));

	if (count < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (count <= 0) {
		stream_end(stream);
	} else if (writes) {
		stream->done += (size_t)count;
	} else {
		stream->done = 0;
		stream->size = (size_t)count;
	}
}

static int receive_status(int socket)
{
	struct message message;
	int status = -1;

	if (!message_receive(socket, &message) && message.header.type == CLUSTER_ENDED)
		memcpy(&status, message.body, sizeof(status));
	return status;
}

int relay_run(struct relay *relay, int socket)
{
	struct stream streams[] = { { .from = STDIN_FILENO, .to = relay->near[0] },
				    { .from = relay->near[1], .to = STDOUT_FILENO },
				    { .from = relay->near[2], .to = STDERR_FILENO } };
	struct pollfd watches[WATCH_COUNT] = {
		[WATCH_SOCKET] = { socket, POLLIN, 0 },
		[WATCH_SIGNALS] = { relay->is_terminal ? enter_raw_mode() : -1, POLLIN, 0 },
	};
	int status = -1;

	signal(SIGPIPE, SIG_IGN);
	for (int fd = 0; fd < 3; fd++)
		close(relay->far[fd]);
	while (watches[WATCH_SOCKET].fd >= 0 || streams[1].from >= 0 || streams[2].from >= 0) {
		/* A terminal ends with its command, whoever else may still have it open. */
		bool is_draining = relay->is_terminal && watches[WATCH_SOCKET].fd < 0 &&
				   streams[1].done == streams[1].size;

		for (int fd = 0; fd < 3; fd++)
			watches[fd] = stream_watch(&streams[fd]);
		if (!poll(watches, WATCH_COUNT, is_draining ? 0 : -1))
			break;
		for (int fd = 0; fd < 3; fd++) {
			if (watches[fd].revents)
				stream_advance(&streams[fd]);
		}
		if (watches[WATCH_SIGNALS].revents)
			serve_signal(watches[WATCH_SIGNALS].fd, streams[1].from);
		if (watches[WATCH_SOCKET].revents) {
			status = receive_status(socket);
			watches[WATCH_SOCKET].fd = -1;
		}
	}
	restore_terminal();
	return status;
}
