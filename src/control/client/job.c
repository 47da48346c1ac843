#include "control/client/job.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/shm.h"
#include "control/client/spawn.h"
#include "control/protocol/token.h"

#define PATIENCE_S 60
#define JOB_TEXT_SIZE (TOKEN_SIZE(sizeof(struct job_ticket)) + PATH_MAX)

static struct job inherited;
static char own_host[NAME_SIZE];

/* A child gets no mapping from shm_map(). */
static void forget_counts(void)
{
	inherited.counts = NULL;
}

static void read_environment(void)
{
	const char *rest =
		token_parse(&inherited.ticket, sizeof(inherited.ticket), getenv(ENV_JOB));

	if (rest) {
		snprintf(inherited.directory, sizeof(inherited.directory), "%s", rest);
		pthread_atfork(NULL, NULL, forget_counts);
	}
}

struct job *job_inherited(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return &inherited;
}

static void format_job(char text[JOB_TEXT_SIZE], const struct job *job)
{
	token_format(text, &job->ticket, sizeof(job->ticket));
	memcpy(text + strlen(text), job->directory, strlen(job->directory) + 1);
}

int job_export(const struct job *job)
{
	char text[JOB_TEXT_SIZE];

	format_job(text, job);
	return setenv(ENV_JOB, text, 1) ? -ENOMEM : 0;
}

void job_files_read(struct job_files *files)
{
	snprintf(files->suppress, sizeof(files->suppress), ENV_SUPPRESS "=%s",
		 getenv(ENV_SUPPRESS) ?: "");
	snprintf(files->report, sizeof(files->report), ENV_REPORT "=%s", getenv(ENV_REPORT) ?: "");
}

static uint64_t hash_files(const struct job_files *files)
{
	return hash_string(files->suppress) ^ hash_string(files->report);
}

bool job_has_files(const struct job *job, const struct job_files *files)
{
	return job_exists(job) && job->ticket.files == hash_files(files);
}

socklen_t job_abstract_address(struct sockaddr_un *address, const struct job_ticket *ticket)
{
	return sys_abstract_address(address, "verbena-job", ticket->address);
}

void job_file_address(struct sockaddr_un *address, const struct job_ticket *ticket,
		      const char *directory, int directory_fd)
{
	const size_t room = sizeof(address->sun_path);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if ((size_t)snprintf(address->sun_path, room, "%s/.job-%" PRIx64, directory,
			     ticket->address) >= room)
		snprintf(address->sun_path, room, "/proc/self/fd/%d/.job-%" PRIx64, directory_fd,
			 ticket->address);
}

static int connect_to_reporter(int socket, const struct job *job)
{
	struct sockaddr_un address;
	socklen_t size = job_abstract_address(&address, &job->ticket);
	int directory, error;

	if (!sys_connect(socket, &address, size))
		return 0;
	directory = sys_open(job->directory, O_PATH | O_DIRECTORY);
	job_file_address(&address, &job->ticket, job->directory, directory);
	error = directory < 0 ? directory : sys_connect(socket, &address, sizeof(address));
	sys_close(directory);
	return error ? -ENOENT : 0;
}

/* Sends @message, and @report if that is not NULL, and replaces @message with the reply. */
static int exchange(int socket, struct message *message, const struct report *report, size_t size)
{
	int error = message_send(socket, message);

	message->fd_count = 0;
	if (!error && report &&
	    sys_call(sendto, socket, report, sizeof(*report), MSG_NOSIGNAL, NULL, 0) < 0)
		error = -EPIPE;
	if (!error && sys_wait_fd(socket, POLLIN, clock_now_ns() + PATIENCE_S * NS_PER_S) <= 0)
		error = -ETIMEDOUT;
	if (!error)
		error = message_receive(socket, message);
	if (error)
		return error;
	return message->header.status ?: message->size == size ? 0 : -EPROTO;
}

static void adopt_counts(struct job *job, int fd)
{
	struct job_counts *counts = job->counts ? NULL : shm_map(fd, sizeof(*counts), true);
	struct job_counts *none = NULL;

	if (counts && !atomic_compare_exchange_strong(&job->counts, &none, counts))
		pages_free(counts, sizeof(*counts));
}

struct job_call {
	enum job_request_type type;
	uint64_t site;
	int fd; /* Or negative. */
	const struct report *report; /* Or NULL. */
	void *reply;
	size_t reply_size;
	uint64_t view_offset;
};

static int call_reporter(struct job *job, struct job_call call)
{
	struct job_request request = { .secret = job->ticket.secret,
				       .site = call.site,
				       .view_offset = call.view_offset };
	struct message message;
	int socket, error;

	if (!job_exists(job))
		return -ENOENT;
	socket = sys_above_stdio((int)sys_call(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
	error = socket < 0 ? socket : connect_to_reporter(socket, job);
	if (!error) {
		memcpy(request.host, own_host, sizeof(request.host));
		message_init(&message, call.type, &request, sizeof(request));
		if (call.fd >= 0)
			message_add_fd(&message, call.fd);
		error = exchange(socket, &message, call.report, call.reply_size);
		if (message.fd_count)
			adopt_counts(job, message.fds[0]);
		message_close_fds(&message);
	}
	sys_close(socket);
	if (!error && call.reply)
		memcpy(call.reply, message.body, call.reply_size);
	return error;
}

int job_join(struct job *job, const char *host, int view_fd, uint64_t view_offset)
{
	snprintf(own_host, sizeof(own_host), "%s", host);
	return call_reporter(
		job,
		(struct job_call){ .type = JOB_JOIN, .fd = view_fd, .view_offset = view_offset });
}

int job_submit(struct job *job, const struct report *report, uint64_t site, int stderr_fd,
	       _Atomic uint64_t **total)
{
	uint32_t place = 0;
	int error = call_reporter(job, (struct job_call){ JOB_FINDING, site, stderr_fd, report,
							  &place, sizeof(place), 0 });

	*total = error || !job->counts ? NULL : &job->counts->totals[min_u32(place, JOB_FINDINGS)];
	return error;
}

int job_add_inner_error(struct job *job)
{
	return call_reporter(job, (struct job_call){ .type = JOB_INNER_ERROR, .fd = -1 });
}

int job_conclude(struct job *job, struct job_verdict *verdict)
{
	return call_reporter(job, (struct job_call){ .type = JOB_CONCLUDE,
						     .fd = -1,
						     .reply = verdict,
						     .reply_size = sizeof(*verdict) });
}

/* Too large for the stack of a program's thread. */
struct variables {
	char outer[sizeof(ENV_JOB "=") + JOB_TEXT_SIZE];
	char directory[sizeof(ENV_DIR "=") + PATH_MAX];
};

static int spawn_reporter(const struct job_files *files, const char *directory, int fd)
{
	struct variables *variables = pages_alloc(sizeof(*variables));
	int error;

	if (!variables)
		return -ENOMEM;
	format_job(stpcpy(variables->outer, ENV_JOB "="), job_inherited());
	snprintf(variables->directory, sizeof(variables->directory), ENV_DIR "=%s", directory);
	error = spawn_part(REPORTER_PROGRAM,
			   (char *const[]){ (char *)files->suppress, (char *)files->report,
					    variables->outer, variables->directory, NULL },
			   fd, STDIN_FILENO);
	pages_free(variables, sizeof(*variables));
	return error;
}

static int obtain_ticket(struct job *job, int socket)
{
	int pidfd = (int)sys_call(pidfd_open, getpid(), 0);
	struct message message;
	int error;

	message_init(&message, 0, NULL, 0);
	if (pidfd >= 0)
		message_add_fd(&message, pidfd);
	error = exchange(socket, &message, NULL, sizeof(job->ticket));
	sys_close(pidfd);
	if (!error)
		memcpy(&job->ticket, message.body, sizeof(job->ticket));
	return error;
}

int job_start(struct job *job, const struct job_files *files, const char *directory)
{
	int ends[2];
	int error = (int)sys_call(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);

	memset(job, 0, sizeof(*job));
	if (error)
		return error;
	snprintf(job->directory, sizeof(job->directory), "%s", directory ?: "");
	error = spawn_reporter(files, job->directory, ends[1]);
	sys_close(ends[1]);
	if (!error)
		error = obtain_ticket(job, ends[0]);
	if (!error) {
		job->ticket.files = hash_files(files);
		job->ticket.first_process = getpid();
		lease_take(&job->ticket.lease);
	}
	sys_close(ends[0]);
	return error;
}
