#include "cli/run/check_setup.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "tools/common/suppressions.h"

/* The program may change directory. */
static int make_absolute(const char *variable, const char *value)
{
	char directory[PATH_MAX], path[PATH_MAX];

	if (*value == '/')
		return 0;
	if (getcwd(directory, sizeof(directory)) &&
	    snprintf(path, sizeof(path), "%s/%s", directory, value) < PATH_MAX &&
	    !setenv(variable, path, 1))
		return 0;
	log_error("cannot make an absolute path of '%.500s'", value);
	return -EINVAL;
}

static int try_report(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0666);

	if (fd < 0) {
		log_error("cannot write the report to %.500s: %s", path, strerror(errno));
		return -EINVAL;
	}
	close(fd);
	return make_absolute(ENV_REPORT, path);
}

static int try_suppressions(const char *path)
{
	struct suppressions suppressions;
	int error = suppressions_load(&suppressions, path);

	suppressions_free(&suppressions);
	return error ? error : make_absolute(ENV_SUPPRESS, path);
}

int checking_prepare(bool is_implied)
{
	const char *suppress = setting_text(ENV_SUPPRESS), *report = setting_text(ENV_REPORT);

	if ((suppress && try_suppressions(suppress)) || (report && try_report(report)))
		return -EINVAL;
	if ((is_implied || suppress || report) && !setting_text(ENV_CHECK))
		return setenv(ENV_CHECK, "on", 1) ? -ENOMEM : 0;
	return 0;
}
