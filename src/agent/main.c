/*
 * The agent that the library starts on demand. Its stderr is a pipe to the process that waits for
 * it: see spawn_agent(). It sheds whatever else it inherited from that process.
 */
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "agent/agent.h"
#include "base/sys.h"

static void redirect_to_null(int fd)
{
	int null = open("/dev/null", O_RDWR);

	if (null >= 0 && null != fd) {
		dup2(null, fd);
		close(null);
	}
}

static void close_inherited_descriptors(void)
{
	DIR *listing;

	if (!sys_call(close_range, STDERR_FILENO + 1, ~0U, 0))
		return;
	listing = opendir("/proc/self/fd");
	if (!listing)
		return;
	for (const struct dirent *entry; (entry = readdir(listing));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd > STDERR_FILENO && fd != dirfd(listing))
			close(fd);
	}
	closedir(listing);
}

static void detach(void)
{
	cpu_set_t everywhere;

	close_inherited_descriptors();
	redirect_to_null(STDIN_FILENO);
	redirect_to_null(STDOUT_FILENO);
	sys_call(chdir, "/");
	umask(022);
	memset(&everywhere, 0xff, sizeof(everywhere));
	sched_setaffinity(0, sizeof(everywhere), &everywhere);
}

static void report_ready(void)
{
	sys_write(STDERR_FILENO, "\n", 1);
	redirect_to_null(STDERR_FILENO);
}

int main(void)
{
	const struct agent_options options = { .leaves_when_idle = true, .ready = report_ready };
	struct settings settings;
	int error = settings_from_environment(&settings);

	if (error)
		return EXIT_FAILURE;
	detach();
	error = agent_run(&settings, &options);
	if (error == -EBUSY)
		report_ready();
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
