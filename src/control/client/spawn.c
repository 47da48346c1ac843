#include "control/client/spawn.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/shm.h"
#include "control/protocol/protocol.h"

#define STACK_SIZE ((size_t)64 * 1024)

/* The children run on our memory, or on a copy, but not on a stack that a sanitizer knows. */
#define IN_CHILD __attribute__((no_sanitize("address", "thread")))

/* glibc's other name for clone(). ThreadSanitizer takes a call of the usual name for a fork. */
int libc_clone(int (*start)(void *), void *stack, int flags, void *argument,
	       ...) __asm__("__clone");

struct launch {
	char program[PATH_MAX];
	char *const *environment;
	int fd;
	int child_fd;
	_Alignas(16) char stacks[2][STACK_SIZE];
};

int sibling_path(const char *name, char path[PATH_MAX])
{
	static const char anchor;
	struct link_map *module;
	size_t length;
	Dl_info info;

	if (!dladdr1(&anchor, &info, (void **)&module, RTLD_DL_LINKMAP) ||
	    !realpath(module->l_name[0] ? module->l_name : "/proc/self/exe", path))
		return -ENOENT;
	length = (size_t)(strrchr(path, '/') + 1 - path);
	if (length + strlen(name) >= PATH_MAX)
		return -ENAMETOOLONG;
	memcpy(path + length, name, strlen(name) + 1);
	return 0;
}

IN_CHILD static int exec_part(void *argument)
{
	struct launch *launch = argument;
	char *arguments[] = { launch->program, NULL };

	if (launch->fd == launch->child_fd)
		syscall(SYS_fcntl, launch->fd, F_SETFD, 0);
	else
		syscall(SYS_dup3, launch->fd, launch->child_fd, 0);
	syscall(SYS_execve, launch->program, arguments, launch->environment);
	return 127;
}

/* An exec turns any child into one that sends SIGCHLD, so the part has to be a grandchild. */
IN_CHILD static int orphan_part(void *argument)
{
	struct launch *launch = argument;

	syscall(SYS_setsid);
	return libc_clone(exec_part, launch->stacks[1] + STACK_SIZE,
			  CLONE_VM | CLONE_VFORK | SIGCHLD, launch) < 0;
}

/* Stays as the part's parent. It never execs, so wait() overlooks it unless given __WALL. */
IN_CHILD static int foster_part(void *argument)
{
	if (!orphan_part(argument) && !syscall(SYS_close_range, 0, ~0U, 0)) {
		syscall(SYS_chdir, "/");
		syscall(SYS_prctl, PR_SET_NAME, "verbena-parent");
		syscall(SYS_wait4, -1, NULL, 0, NULL);
	}
	return 0;
}

/* An orphan would come back to us, and so to the program that we are or will become. */
static bool adopts_orphans(void)
{
	int is_subreaper = 0;

	sys_call(prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper, 0, 0, 0);
	return is_subreaper || getpid() == 1;
}

static int launch_orphan(struct launch *launch, char *stack)
{
	int child = libc_clone(orphan_part, stack, CLONE_VM | CLONE_VFORK, launch);

	/* qemu-user, which runs containers of another architecture, has no silent children. */
	if (child < 0 && errno == EINVAL)
		child = libc_clone(orphan_part, stack, CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
	if (child < 0)
		return -errno;
	sys_call(wait4, child, NULL, __WALL, NULL);
	return 0;
}

static int launch_part(struct launch *launch)
{
	char *stack = launch->stacks[0] + STACK_SIZE;
	sigset_t all, saved;
	int error = 0;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	if (!adopts_orphans() || libc_clone(foster_part, stack, 0, launch) < 0)
		error = launch_orphan(launch, stack);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return error;
}

int spawn_part(const char *name, char *const environment[], int fd, int child_fd)
{
	struct launch *launch = pages_alloc(sizeof(*launch));
	int error = launch ? sibling_path(name, launch->program) : -ENOMEM;

	if (!error) {
		launch->environment = environment;
		launch->fd = fd;
		launch->child_fd = child_fd;
		error = launch_part(launch);
	}
	pages_free(launch, sizeof(*launch));
	return error;
}

static void blame_program(void)
{
	char *program = pages_alloc(PATH_MAX);

	log_error("cannot run %s",
		  program && !sibling_path(AGENT_PROGRAM, program) ? program : AGENT_PROGRAM);
	pages_free(program, PATH_MAX);
}

/* The agent writes an empty line to its stderr when all is well, or else what went wrong. */
static int read_report(int fd, uint64_t deadline_ns)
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
		blame_program();
	return -EIO;
}

static int spawn_with_settings(const struct settings *settings, int report_fd)
{
	struct {
		char root[sizeof(ENV_DIR "=") + PATH_MAX];
		char fabric[sizeof(ENV_FABRIC "=") + NAME_SIZE];
	} *variables = pages_alloc(sizeof(*variables));
	int error;

	if (!variables)
		return -ENOMEM;
	snprintf(variables->root, sizeof(variables->root), ENV_DIR "=%s",
		 settings->root_is_default ? "" : settings->root);
	snprintf(variables->fabric, sizeof(variables->fabric), ENV_FABRIC "=%s", settings->fabric);
	error = spawn_part(AGENT_PROGRAM,
			   (char *const[]){ variables->root, variables->fabric, NULL }, report_fd,
			   STDERR_FILENO);
	pages_free(variables, sizeof(*variables));
	return error;
}

int spawn_agent(const struct settings *settings, uint64_t deadline_ns)
{
	int report[2];
	int error = (int)sys_call(pipe2, report, O_CLOEXEC);

	if (!error) {
		error = spawn_with_settings(settings, report[1]);
		sys_close(report[1]);
		if (error)
			sys_close(report[0]);
	}
	if (error) {
		log_error("cannot start the fabric's agent: %s", strerror(-error));
		return error;
	}
	error = read_report(report[0], deadline_ns);
	sys_close(report[0]);
	return error;
}
