#include "cli/run/check_setup.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/run/launch.h"
#include "control/shared/report.h"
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

/* Those that others send to ask something of a program. Job control stops us by itself. */
static sigset_t passed_signals(void)
{
	static const int numbers[] = { SIGHUP,	SIGINT,	 SIGQUIT, SIGTERM, SIGUSR1,
				       SIGUSR2, SIGALRM, SIGABRT, SIGCHLD };
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&set, numbers[i]);
	return set;
}

static int await_child(pid_t child, const sigset_t *signals)
{
	int status = 0;

	while (!waitpid(child, &status, WNOHANG)) {
		siginfo_t info;
		int number = sigwaitinfo(signals, &info);

		/* What the terminal sends has reached the child too. */
		if (number > 0 && number != SIGCHLD &&
		    (info.si_code != SI_KERNEL || number == SIGHUP))
			kill(child, number);
	}
	return status;
}

/* Returns a wait status. */
static int run_child(const struct settings *settings, char **command)
{
	sigset_t signals = passed_signals(), saved;
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t parent = getpid(), child;

	sigprocmask(SIG_BLOCK, &signals, &saved);
	child = fork();
	if (child > 0)
		return await_child(child, &signals);
	if (child < 0) {
		log_error("cannot start a process: %s", strerror(errno));
		return W_EXITCODE(EXIT_CANNOT_LAUNCH, 0);
	}
	/* SIGKILL cannot be passed on in any other way. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &saved, NULL);
	_exit(getppid() == parent ? launch_exec(settings, command) : EXIT_CANNOT_LAUNCH);
}

static int end_like(int status)
{
	sigset_t none;

	if (!WIFSIGNALED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

int checking_supervise(const struct settings *settings, char **command, int error_status)
{
	const char *directory = setting_text("TMPDIR");
	int outer = setting_text(ENV_TALLY) ? sys_open(getenv(ENV_TALLY), O_WRONLY | O_APPEND) : -1;
	char path[PATH_MAX];
	bool has_errors;
	int tally, status;

	snprintf(path, sizeof(path), "%s/verbena-errors.XXXXXX",
		 directory && *directory == '/' ? directory : "/tmp");
	tally = mkostemp(path, O_CLOEXEC);
	if (tally < 0 || setenv(ENV_TALLY, path, 1)) {
		log_error("cannot create %.500s to count errors in: %s", path, strerror(errno));
		return EXIT_CANNOT_LAUNCH;
	}
	status = run_child(settings, command);
	has_errors = lseek(tally, 0, SEEK_END) > 0;
	unlink(path);
	/* This command may itself be running under --error-exitcode. */
	if (has_errors && outer >= 0)
		sys_write(outer, "!", 1);
	return has_errors ? error_status : end_like(status);
}
