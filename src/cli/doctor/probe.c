#include "cli/doctor/probe.h"

#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/shm.h"
#include "cli/doctor/finding.h"
#include "cli/run/launch.h"
#include "control/client/session.h"

/* Returns 0 if @child succeeded, its exit status, or its fatal signal negated. */
static int outcome_of(pid_t child)
{
	int status;

	if (child < 0 || waitpid(child, &status, 0) < 0)
		return ECHILD;
	return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

static bool probe_parts(void)
{
	static const char *const parts[] = { AGENT_PROGRAM, DEMO_PROGRAM, LIBRARY_NAME };
	char path[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (launch_find_part(parts[i], path))
			return finding(VERDICT_FAIL, "installation", "%s is missing", parts[i]);
	}
	return finding(VERDICT_OK, "installation", "version " VERBENA_VERSION ", %s", path);
}

static bool probe_shared_memory(void)
{
	int fd = shm_create("verbena-doctor", LINK_MEMORY_SIZE);
	void *pages;

	if (fd < 0)
		return finding(VERDICT_FAIL, "shared memory", "cannot create a sealed memfd: %s",
			       strerror(-fd));
	pages = shm_map(fd, LINK_MEMORY_SIZE, true);
	sys_close(fd);
	if (!pages)
		return finding(VERDICT_FAIL, "shared memory", "cannot map a memfd");
	pages_free(pages, LINK_MEMORY_SIZE);
	return finding(VERDICT_OK, "shared memory", "a memfd can be made, sealed and mapped");
}

static bool probe_agent(const struct settings *settings)
{
	char directory[PATH_MAX];
	struct session session;

	settings_fabric_directory(settings, directory);
	if (session_join(&session, settings))
		return finding(VERDICT_FAIL, "agent", "cannot join fabric '%s' in %s",
			       settings->fabric, directory);
	finding(VERDICT_OK, "directory", "%s", directory);
	finding(VERDICT_OK, "agent", "fabric '%s' has host '%s' at LID %u", settings->fabric,
		settings->host.name, session_lid(&session));
	session_leave(&session);
	return true;
}

/* Forked processes have this at the same address. */
static uint64_t copied_word;

static _Noreturn void be_copy_target(int socket, bool relax_yama)
{
	if (relax_yama)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	sys_write(socket, "", 1);
	sys_read(socket, &(char){ 0 }, 1);
	_exit(0);
}

static _Noreturn void be_copier(pid_t target)
{
	struct iovec word = { &copied_word, sizeof(copied_word) };

	/* A seccomp filter may answer with a signal. */
	prctl(PR_SET_DUMPABLE, 0);
	if (process_vm_writev(target, &word, 1, &word, 1, 0) < 0 ||
	    process_vm_readv(target, &word, 1, &word, 1, 0) < 0)
		_exit(errno);
	_exit(0);
}

/* Between siblings, since Yama lets a parent reach its child. Returns as outcome_of() does. */
static int try_direct_copy(bool relax_yama)
{
	int sockets[2], outcome = ECHILD;
	pid_t target, copier;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
		return errno;
	target = fork();
	if (!target) {
		close(sockets[0]);
		be_copy_target(sockets[1], relax_yama);
	}
	close(sockets[1]);
	if (sys_read(sockets[0], &(char){ 0 }, 1) == 1) {
		copier = fork();
		if (!copier)
			be_copier(target);
		outcome = outcome_of(copier);
	}
	close(sockets[0]);
	outcome_of(target);
	return outcome;
}

static const char *direct_copy_obstacle(const struct settings *settings)
{
	char scope[8];

	if (settings->direct_copy != DIRECT_COPY_ON && !try_direct_copy(true))
		return "Yama forbids it, unless both processes use --direct-copy on";
	if (sys_read_file("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof(scope)) > 0 &&
	    scope[0] >= '2')
		return "kernel.yama.ptrace_scope is 2 or more";
	if (prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER)
		return "probably the seccomp filter forbids it";
	return "the kernel or a security module forbids it";
}

static bool probe_direct_copy(const struct settings *settings)
{
	int outcome;

	if (settings->direct_copy == DIRECT_COPY_OFF)
		return finding(VERDICT_OK, "direct copy", "off, as asked");
	outcome = try_direct_copy(settings->direct_copy == DIRECT_COPY_ON);
	if (!outcome)
		return finding(VERDICT_OK, "direct copy", "one process can copy to another");
	if (outcome < 0)
		return finding(VERDICT_FAIL, "direct copy",
			       "process_vm_writev() kills its caller (%s); use --direct-copy off",
			       strsignal(-outcome));
	return finding(VERDICT_NOTE, "direct copy",
		       "%s: %s. All works without it, but a lone RDMA WRITE or READ is slower",
		       strerror(outcome), direct_copy_obstacle(settings));
}

static bool probe_transfer(const struct settings *settings)
{
	static char program[] = DEMO_PROGRAM, option[] = "--probe";
	pid_t child = fork();
	int outcome;

	if (!child)
		_exit(launch_exec_part(settings, (char *[]){ program, option, NULL }));
	outcome = outcome_of(child);
	if (outcome)
		return finding(VERDICT_FAIL, "transfer", "the test program failed%s%s",
			       outcome < 0 ? ": " : "", outcome < 0 ? strsignal(-outcome) : "");
	return finding(VERDICT_OK, "transfer",
		       "SEND, WRITE, READ and an atomic between two processes, all checked");
}

bool probe_machine(const struct settings *settings)
{
	signal(SIGCHLD, SIG_DFL);
	return probe_parts() && probe_shared_memory() && probe_agent(settings) &&
	       probe_direct_copy(settings) && probe_transfer(settings);
}
