#include "control/client/agent_limits.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "control/shared/fabric_file.h"
#include "control/shared/view.h"

/* Its connection, another for sysfs, two for the connection manager, and its RoCE socket. */
#define DESCRIPTORS_PER_PROCESS 5
#define STATUS_FILE_SIZE 16384

static uint64_t hard_limit(int resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) ? RLIM_INFINITY : limit.rlim_max;
}

uint32_t own_limits_rank(void)
{
	uint64_t memory = min_u64(hard_limit(RLIMIT_AS), hard_limit(RLIMIT_DATA));
	uint64_t processes = min_u64(hard_limit(RLIMIT_NOFILE) / DESCRIPTORS_PER_PROCESS,
				     memory / sizeof(struct process_view));
	uint64_t file_size = hard_limit(RLIMIT_FSIZE);

	processes = min_u64(processes, file_size / sizeof(struct process_view));
	if (file_size <= RECORDS_OFFSET)
		return 0;
	return (uint32_t)min_u64(processes, MAX_PROCESSES) << 2 |
	       (file_size == RLIM_INFINITY) << 1 | (hard_limit(RLIMIT_CPU) == RLIM_INFINITY);
}

/* Linux counts the filters since 5.9. Before that, any number is one. */
static uint32_t count_seccomp_filters(void)
{
	static const char key[] = "\nSeccomp_filters:";
	uint32_t count = 1;
	const char *line;
	char *status;

	if (sys_call(prctl, PR_GET_SECCOMP, 0, 0, 0, 0) == 0)
		return 0;
	status = pages_alloc(STATUS_FILE_SIZE);
	if (status && sys_read_file("/proc/thread-self/status", status, STATUS_FILE_SIZE) > 0 &&
	    (line = strstr(status, key)))
		count = (uint32_t)strtoul(line + strlen(key), NULL, 10);
	pages_free(status, STATUS_FILE_SIZE);
	return count;
}

struct agent_limits own_limits(void)
{
	return (struct agent_limits){ own_limits_rank(), count_seccomp_filters() };
}

bool may_start_agent(uint32_t agents_seccomp_filters)
{
	return count_seccomp_filters() <= agents_seccomp_filters;
}

void raise_own_limits(void)
{
	static const int resources[] = { RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA,
					 RLIMIT_CPU };

	for (size_t i = 0; i < ARRAY_SIZE(resources); i++) {
		const struct rlimit limit = { hard_limit(resources[i]), hard_limit(resources[i]) };

		setrlimit(resources[i], &limit);
	}
	signal(SIGXFSZ, SIG_IGN);
}
