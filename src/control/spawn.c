#include "control/spawn.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/shm.h"
#include "control/protocol.h"

#define STACK_SIZE ((size_t)64 * 1024)

/* The two short-lived children run on our memory, but not on a stack that a sanitizer knows. */
#define IN_CHILD __attribute__((no_sanitize("address", "thread")))

/* glibc's other name for clone(). ThreadSanitizer takes a call of the usual name for a fork. */
int libc_clone(int (*start)(void *), void *stack, int flags, void *argument,
	       ...) __asm__("__clone");

struct launch {
	char program[PATH_MAX];
	char root[sizeof(ENV_DIR "=") + PATH_MAX];
	char fabric[sizeof(ENV_FABRIC "=") + NAME_SIZE];
	int report_fd;
	_Alignas(16) char stacks[2][STACK_SIZE];
};

int sibling_path(const char *name, char path[PATH_MAX])
{
	static const char anchor;
	struct link_map *module;
	char self[PATH_MAX];
	Dl_info info;

	if (!dladdr1(&anchor, &info, (void **)&module, RTLD_DL_LINKMAP) ||
	    !realpath(module->l_name[0] ? module->l_name : "/proc/self/exe", self))
		return -ENOENT;
	*strrchr(self, '/') = '\0';
	return snprintf(path, PATH_MAX, "%s/%s", self, name) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

IN_CHILD static int exec_agent(void *argument)
{
	struct launch *launch = argument;
	char *arguments[] = { launch->program, NULL };
	char *environment[] = { launch->fabric, launch->root[0] ? launch->root : NULL, NULL };

	if (launch->report_fd == STDERR_FILENO)
		syscall(SYS_fcntl, STDERR_FILENO, F_SETFD, 0);
	else
		syscall(SYS_dup3, launch->report_fd, STDERR_FILENO, 0);
	syscall(SYS_execve, launch->program, arguments, environment);
	return 127;
}

/* An exec turns any child into one that sends SIGCHLD, so the agent has to be a grandchild. */
IN_CHILD static int orphan_agent(void *argument)
{
	struct launch *launch = argument;

	syscall(SYS_setsid);
	return libc_clone(exec_agent, launch->stacks[1] + STACK_SIZE,
			  CLONE_VM | CLONE_VFORK | SIGCHLD, launch) < 0;
}

static int launch_agent(struct launch *launch)
{
	sigset_t all, saved;
	int child, error = 0;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	child = libc_clone(orphan_agent, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK,
			   launch);
	if (child < 0)
		error = -errno;
	else
		sys_call(wait4, child, NULL, __WALL, NULL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return error;
}

/* The agent writes an empty line to its stderr when all is well, or else what went wrong. */
static int read_report(int fd, const char *program, uint64_t deadline_ns)
{
	char report[LOG_LINE_MAX];
	ssize_t size = 0;

	if (sys_wait_fd(fd, POLLIN, deadline_ns) > 0)
		size = sys_read(fd, report, sizeof(report));
	if (size > 0 && report[0] == '\n')
		return 0;
	if (size > 0)
		sys_write(STDERR_FILENO, report, (size_t)size);
	else
		log_error("cannot run %s", program);
	return -EIO;
}

static int spawn_with(struct launch *launch, uint64_t deadline_ns)
{
	int report[2];
	int error = sibling_path(AGENT_PROGRAM, launch->program);

	if (!error)
		error = (int)sys_call(pipe2, report, O_CLOEXEC);
	if (!error) {
		launch->report_fd = report[1];
		error = launch_agent(launch);
		sys_close(report[1]);
		if (error)
			sys_close(report[0]);
	}
	if (error) {
		log_error("cannot start the fabric's agent: %s", strerror(-error));
		return error;
	}
	error = read_report(report[0], launch->program, deadline_ns);
	sys_close(report[0]);
	return error;
}

int spawn_agent(const struct settings *settings, uint64_t deadline_ns)
{
	struct launch *launch = pages_alloc(sizeof(*launch));
	int error;

	if (!launch)
		return log_fail(-ENOMEM, "no memory to start the fabric's agent");
	if (!settings->root_is_default)
		snprintf(launch->root, sizeof(launch->root), ENV_DIR "=%s", settings->root);
	snprintf(launch->fabric, sizeof(launch->fabric), ENV_FABRIC "=%s", settings->fabric);
	error = spawn_with(launch, deadline_ns);
	pages_free(launch, sizeof(*launch));
	return error;
}
