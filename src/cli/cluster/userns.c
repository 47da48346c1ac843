#include "cli/cluster/userns.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/append.h"
#include "base/log.h"
#include "base/sys.h"
#include "cli/cli.h"

#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET)
/* The kernel takes less than a page. */
#define MAP_SIZE 4096

static bool sysctl_is(const char *path, char digit)
{
	char text[3];

	return sys_read_file(path, text, sizeof(text)) == 2 && text[0] == digit && text[1] == '\n';
}

static const char *way_out(int error)
{
	if (error == -ENOSPC || error == -EUSERS)
		return "raise the limit, as with `sudo sysctl user.max_user_namespaces=10000`";
	if (sysctl_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
		return "allow them with `sudo sysctl kernel.unprivileged_userns_clone=1`";
	if (sysctl_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1') && geteuid())
		return "allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`";
	return "start a container with --security-opt seccomp=unconfined";
}

static pid_t refuse(int error)
{
	if (error == -EAGAIN || error == -ENOMEM)
		log_error("cannot start a process: %s", strerror(-error));
	else
		log_error("a cluster needs user namespaces, which are forbidden here (%s): %s, or "
			  "start each program with `verbena run --host NAME`",
			  strerror(-error), way_out(error));
	return -1;
}

static int write_proc(pid_t child, const char *name, const char *text)
{
	char path[64];
	ssize_t written;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/%s", child, name);
	fd = sys_open(path, O_WRONLY);
	written = fd < 0 ? fd : sys_write(fd, text, strlen(text));
	sys_close(fd);
	return written < 0 ? (int)written : 0;
}

/* Only root may do this. It would otherwise lose its power over other users' files. */
static int map_every_id(pid_t child, const char *name)
{
	char path[64], own[MAP_SIZE], map[MAP_SIZE] = "";
	char *rest = own;

	snprintf(path, sizeof(path), "/proc/self/%s", name);
	if (sys_read_file(path, own, sizeof(own)) < 0)
		return -ENOENT;
	for (;;) {
		unsigned long first = strtoul(rest, &rest, 10), count;

		strtoul(rest, &rest, 10); /* What it is further out. */
		count = strtoul(rest, &rest, 10);
		if (!count)
			return write_proc(child, name, map);
		append_text(map, sizeof(map), "%lu %lu %lu\n", first, first, count);
	}
}

static int map_ids(pid_t child, const char *name, unsigned int own)
{
	char map[sizeof("4294967295 4294967295 1")];

	if (!geteuid() && !map_every_id(child, name))
		return 0;
	snprintf(map, sizeof(map), "%u %u 1", own, own);
	write_proc(child, "setgroups", "deny");
	return write_proc(child, name, map);
}

pid_t userns_fork(const int sockets[2])
{
	/* Without a stack, as fork() does it. The other arguments differ between architectures. */
	pid_t child = (pid_t)sys_call(clone, NAMESPACES | SIGCHLD, NULL, NULL, NULL, NULL);
	char byte = 0;
	int error;

	close(sockets[child ? 1 : 0]);
	if (child < 0)
		return refuse(child);
	if (!child) {
		if (sys_read(sockets[1], &byte, 1) != 1)
			_exit(EXIT_CANNOT_LAUNCH);
		/* AppArmor lets the namespace be made, and then denies every use of it. */
		if (unshare(CLONE_NEWUTS | CLONE_NEWIPC)) {
			refuse(-errno);
			_exit(EXIT_CANNOT_LAUNCH);
		}
		return 0;
	}
	error = map_ids(child, "uid_map", geteuid());
	if (!error)
		error = map_ids(child, "gid_map", getegid());
	if (!error && sys_write(sockets[0], &byte, 1) == 1)
		return child;
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	return refuse(error ? error : -EPIPE);
}
