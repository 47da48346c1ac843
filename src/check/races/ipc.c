#include "check/races/ipc.h"

#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/maps.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/task.h"
#include "check/races/clock.h"

#define SOCKET_PAIRS 128
#define STREAM_PLACES 4
#define STREAM_TRIES 8
/* See let_writer_go_on(). */
#define MAX_PAUSES 64
#define MAX_PAUSE_NS (100 * NS_PER_MS)
#define WRITER_TURN_NS NS_PER_MS
#define RETRY_NS (100 * NS_PER_US)
/* Looking for shared memory takes at most one part in this many of the time. */
#define REVIEW_SHARE 32

bool races_are_checked;
struct race_streams *_Atomic ipc_streams;

static struct {
	_Atomic uint32_t users; /* Of `ipc_streams`. */
	_Atomic uint64_t received_ns;
	_Atomic uint64_t next_review_ns;
	_Atomic uint32_t pauses;
	_Atomic bool is_unobservable; /* It has a way to learn things that no hook sees. */

	/* The inodes of the latest socket pairs. A child inherits them with the sockets. */
	_Atomic uint32_t pair_count;
	_Atomic uint64_t pairs[SOCKET_PAIRS][2];
} ipc;

static _Thread_local uint32_t own_uses __attribute__((tls_model("initial-exec")));

/* Returns NULL if the device has been closed. Either way, release_streams() follows. */
static struct race_streams *hold_streams(void)
{
	own_uses++;
	ipc.users++; /* This and the load after it pair with the two in ipc_stop(). */
	return ipc_streams;
}

static void release_streams(void)
{
	ipc.users--;
	own_uses--;
}

static uint64_t other_end(uint64_t inode)
{
	for (uint32_t i = 0; i < min_u32(ipc.pair_count, SOCKET_PAIRS); i++) {
		if (ipc.pairs[i][0] == inode || ipc.pairs[i][1] == inode)
			return ipc.pairs[i][ipc.pairs[i][0] == inode];
	}
	return 0;
}

/* Two ports name a connection well enough, whichever family of addresses each end sees. */
static uint64_t tcp_key(int fd, bool is_sending)
{
	struct sockaddr_in6 own = { 0 }, peer = { 0 };
	socklen_t size = sizeof(int);
	int protocol = 0;

	if (sys_call(getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) ||
	    protocol != IPPROTO_TCP ||
	    sys_call(getsockname, fd, &own, &(socklen_t){ sizeof(own) }) ||
	    sys_call(getpeername, fd, &peer, &(socklen_t){ sizeof(peer) }))
		return 0;
	return UINT64_C(1) << 63 | (uint64_t)(is_sending ? own : peer).sin6_port << 16 |
	       (is_sending ? peer : own).sin6_port;
}

/* The same for a writer and for its reader, or 0 if there is no such thing. */
static uint64_t stream_key(int fd, bool is_sending)
{
	struct stat status;
	uint64_t other;

	if (sys_fstat(fd, &status))
		return 0;
	if (S_ISFIFO(status.st_mode))
		return hash_u64(status.st_dev) ^ status.st_ino;
	if (!S_ISSOCK(status.st_mode))
		return 0;
	other = other_end(status.st_ino);
	if (other)
		return is_sending ? other : status.st_ino;
	return tcp_key(fd, is_sending);
}

/* The stream that has @key, or else the one to give up for it. */
static struct race_stream *find_stream(struct race_streams *streams, uint64_t key)
{
	struct race_stream *spare = NULL;

	for (uint64_t i = 0; i < STREAM_PLACES; i++) {
		struct race_stream *stream = &streams->streams[(hash_u64(key) + i) % RACE_STREAMS];

		if (stream->key == key)
			return stream;
		if (!spare || (spare->unread && !stream->unread))
			spare = stream;
	}
	return spare;
}

/* Returns NULL if it is busy or gone. Either way, leave_stream() follows. */
static struct race_stream *enter_stream(uint64_t key)
{
	struct race_streams *streams = hold_streams();
	struct race_stream *stream;

	if (!streams || !key)
		return NULL;
	stream = find_stream(streams, key);
	/* The holder may have been stopped or killed. */
	for (int tries = 0; tries < STREAM_TRIES; tries++) {
		if (!atomic_exchange(&stream->is_busy, true))
			return stream;
		sched_yield();
	}
	return NULL;
}

static void leave_stream(struct race_stream *stream)
{
	if (stream)
		stream->is_busy = false;
	release_streams();
}

uint64_t ipc_sending(int fd, size_t size)
{
	uint64_t key = stream_key(fd, true);
	struct race_stream *stream;
	struct race_clock clock;

	if (!key)
		return 0;
	ipc_review();
	clock = ipc_read_clock(clock_now_ns());
	stream = enter_stream(key);
	if (stream) {
		if (stream->key != key)
			stream->unread = 0;
		if (stream->unread <= 0)
			stream->clock = (struct race_clock){ 0 };
		stream->key = key;
		stream->writer = gettid();
		stream->unread += (int64_t)size;
		race_clock_join(&stream->clock, &clock);
	}
	leave_stream(stream);
	return stream ? key : 0;
}

void ipc_sent(uint64_t key, size_t size, ssize_t result)
{
	struct race_stream *stream;

	if ((size_t)result == size)
		return;
	stream = enter_stream(key);
	if (stream && stream->key == key)
		stream->key = 0;
	leave_stream(stream);
}

/* Returns 0 unless the thread is running or about to. */
static uint64_t time_if_busy(pid_t thread)
{
	int state = task_inspect(thread, &(uint64_t){ 0 });
	char text[96];

	if ((state != 'R' && state != 'D') ||
	    task_read_file(thread, "schedstat", text, sizeof(text)) <= 0)
		return 0;
	return strtoull(text, NULL, 10);
}

/*
 * A process often tells several others to start, one after another. If the first were quick, its
 * request could land before the second is told, and would count as seen. So a process's first
 * reads return only when the writer sleeps or has had a turn, as they might on any busy machine.
 */
static void let_writer_go_on(pid_t writer)
{
	uint64_t deadline_ns = clock_now_ns() + MAX_PAUSE_NS, first_ns;
	int saved_errno = errno;

	if (writer == gettid() || ipc.pauses >= MAX_PAUSES)
		return;
	first_ns = time_if_busy(writer);
	ipc.pauses += first_ns != 0;
	for (uint64_t time_ns = first_ns;
	     time_ns && time_ns - first_ns < WRITER_TURN_NS && clock_now_ns() < deadline_ns;
	     time_ns = time_if_busy(writer))
		sys_sleep(RETRY_NS);
	errno = saved_errno;
}

/* Returns false unless every one of the bytes has come with a clock. */
static bool take_bytes(uint64_t key, ssize_t count)
{
	struct race_stream *stream = enter_stream(key);
	bool is_known = stream && stream->key == key && stream->unread >= count;
	struct race_clock clock;
	pid_t writer = 0;

	if (is_known) {
		stream->unread -= count;
		clock = stream->clock;
		writer = stream->writer;
	} else if (stream && stream->key == key) {
		stream->key = 0;
	}
	leave_stream(stream);
	if (is_known) {
		own_clock_join(&clock);
		let_writer_go_on(writer);
	}
	return is_known;
}

void ipc_received(int fd, ssize_t result)
{
	if (result < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (result > 0 && take_bytes(stream_key(fd, false), result))
		ipc.received_ns = clock_now_ns();
	else
		ipc_waited();
}

void ipc_waited(void)
{
	uint64_t now_ns = clock_now_ns();

	ipc.received_ns = now_ns;
	own_clock_join_all(now_ns);
}

void ipc_signalling(void)
{
	struct race_streams *streams = hold_streams();

	if (streams)
		streams->signalled_ns = clock_now_ns();
	release_streams();
}

void ipc_socket_pair_created(const int fds[2])
{
	struct stat first, second;
	uint32_t place;

	if (!races_are_checked || sys_fstat(fds[0], &first) || sys_fstat(fds[1], &second))
		return;
	place = ipc.pair_count++ % SOCKET_PAIRS;
	ipc.pairs[place][0] = first.st_ino;
	ipc.pairs[place][1] = second.st_ino;
}

FILE *ipc_stream_opened(FILE *stream)
{
	struct stat status;

	if (!races_are_checked || !stream)
		return stream;
	if (!sys_fstat(fileno(stream), &status) &&
	    (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
		ipc.is_unobservable = true;
	ipc_waited();
	return stream;
}

void ipc_start(struct race_streams *streams)
{
	ipc.next_review_ns = 0;
	ipc.pauses = 0;
	ipc_streams = streams;
}

void ipc_stop(void)
{
	ipc_streams = NULL;
	/* A signal handler may have interrupted a hook, to clean up and exit. */
	while (ipc.users > own_uses)
		sys_sleep(NS_PER_MS);
}

void ipc_reset_in_child(void)
{
	ipc_streams = NULL;
	ipc.users = own_uses;
}

/* Neither this library's own mappings count, nor libc's cache of character sets. */
static bool is_the_programs(const struct mapping *mapping, const char *line)
{
	bool is_lease = !mapping->is_writable && strstr(line, "/SYSV00000000") &&
			mapping->range.end - mapping->range.start == (uint64_t)getpagesize();

	return !is_lease && !strstr(line, "/memfd:verbena") && !strstr(line, "/gconv/");
}

static bool may_share_memory(void)
{
	struct mapping mapping;
	struct maps maps;
	bool is_found = false;
	char line[160];

	if (!maps_open(&maps))
		return true;
	while (!is_found && maps_next(&maps, &mapping, line, sizeof(line)))
		is_found = mapping.is_shared && is_the_programs(&mapping, line);
	maps_close(&maps);
	return is_found;
}

void ipc_review(void)
{
	uint64_t start_ns = clock_now_ns(), end_ns;

	if (ipc.is_unobservable || start_ns < ipc.next_review_ns)
		return;
	if (may_share_memory())
		ipc.is_unobservable = true;
	end_ns = clock_now_ns();
	ipc.next_review_ns = end_ns + REVIEW_SHARE * (end_ns - start_ns);
}

/* The time up to which the process may know of everything, by ways that no hook of its own sees. */
static uint64_t unobserved_ns(uint64_t now_ns)
{
	const struct race_streams *streams;
	uint64_t signalled_ns;

	/* stdin has a buffer once it has been read. */
	if (ipc.is_unobservable || stdin->_IO_buf_base)
		return now_ns;
	streams = hold_streams();
	signalled_ns = streams ? streams->signalled_ns : now_ns;
	release_streams();
	return min_u64(signalled_ns, now_ns);
}

struct race_clock ipc_read_clock(uint64_t now_ns)
{
	struct race_clock clock = own_clock_read(now_ns);

	clock.all_ns = max_u64(clock.all_ns, unobserved_ns(now_ns));
	return clock;
}

bool ipc_has_received_since(uint64_t time_ns)
{
	return ipc.received_ns >= time_ns || unobserved_ns(NEVER) >= time_ns;
}
