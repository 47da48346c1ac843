#include "cli/run/child.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "base/util.h"

/* Job control stops us by itself. */
sigset_t child_signals(void)
{
	static const int numbers[] = { SIGHUP,	SIGINT,	 SIGQUIT, SIGTERM, SIGUSR1,
				       SIGUSR2, SIGALRM, SIGABRT, SIGCHLD };
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&set, numbers[i]);
	return set;
}

int child_await(pid_t child)
{
	const sigset_t signals = child_signals();
	int status = 0;

	/* As a container's first process we get every orphan too. */
	for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) != child;) {
		siginfo_t info;
		int number = ended > 0 ? 0 : sigwaitinfo(&signals, &info);

		/* What the terminal sends has reached the child too. */
		if (number > 0 && number != SIGCHLD &&
		    (info.si_code != SI_KERNEL || number == SIGHUP))
			kill(child, number);
	}
	return status;
}

int child_end_like(int status)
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
