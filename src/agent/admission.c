#include "agent/admission.h"

#include <string.h>

#include "control/client/admission.h"
#include "control/protocol/token.h"

/* Any user can connect. One that says nothing keeps its place only until this many more have. */
#define MAX_APPLICANTS 256

static struct {
	struct agent *agent;
	int (*adopt)(struct agent *agent, int fd);
	struct admission admission;
	struct watch listener;
	struct watch applicants[MAX_APPLICANTS];
	unsigned int next;
} state;

/* Returns the watch's descriptor, which the caller then owns. */
static int take_socket(struct watch *watch)
{
	int fd = watch->ready ? watch->fd : -1;

	if (watch->ready)
		loop_unwatch(&state.agent->loop, watch);
	watch->ready = NULL;
	return fd;
}

static void watch_socket(struct watch *watch, int fd, void (*ready)(struct watch *, uint32_t))
{
	*watch = (struct watch){ .fd = fd, .ready = ready };
	if (loop_watch(&state.agent->loop, watch, EPOLLIN))
		sys_close(take_socket(watch));
}

static void examine(struct watch *applicant, uint32_t events)
{
	int fd = take_socket(applicant);
	uint64_t secret;

	if (sys_read(fd, &secret, sizeof(secret)) != sizeof(secret) ||
	    secret != state.admission.secret || state.adopt(state.agent, fd)) {
		sys_close(fd);
		return;
	}
	run_dir_allow_search(&state.agent->run_dir);
}

static void accept_applicant(struct watch *listener, uint32_t events)
{
	struct watch *applicant = &state.applicants[state.next++ % MAX_APPLICANTS];
	int fd;

	sys_close(take_socket(applicant));
	fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd >= 0)
		watch_socket(applicant, fd, examine);
}

static void listen_for_other_users(struct admission *admission)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address;

	if (fd < 0 ||
	    bind(fd, (struct sockaddr *)&address, admission_address(&address, admission)) ||
	    listen(fd, SOMAXCONN)) {
		admission->address = 0;
		sys_close(fd);
		return;
	}
	watch_socket(&state.listener, fd, accept_applicant);
}

void admission_start(struct agent *agent, int (*adopt)(struct agent *agent, int fd))
{
	state.agent = agent;
	state.adopt = adopt;
	lease_issue(&state.admission.lease);
	if (!geteuid() &&
	    !token_generate(&state.admission.secret, sizeof(state.admission.secret)) &&
	    !token_generate(&state.admission.address, sizeof(state.admission.address)))
		listen_for_other_users(&state.admission);
}

void admission_inherit(const struct admission *earlier)
{
	if (!memcmp(earlier, &state.admission, sizeof(*earlier)))
		return;
	/* A second attachment of our own would look like a process's, and keep us for ever. */
	if (earlier->lease.cookie != state.admission.lease.cookie && !lease_take(&earlier->lease))
		state.admission.lease = earlier->lease;
	if (!earlier->address || geteuid())
		return;
	sys_close(take_socket(&state.listener));
	state.admission.address = earlier->address;
	state.admission.secret = earlier->secret;
	listen_for_other_users(&state.admission);
}

const struct admission *admission_current(void)
{
	return &state.admission;
}

void admission_stop(void)
{
	sys_close(take_socket(&state.listener));
	for (size_t i = 0; i < MAX_APPLICANTS; i++)
		sys_close(take_socket(&state.applicants[i]));
}

bool admission_is_held(void)
{
	return lease_is_held(&state.admission.lease);
}

int serve_admission(struct call *call)
{
	message_set_body(&call->reply, &state.admission, sizeof(state.admission));
	return 0;
}
