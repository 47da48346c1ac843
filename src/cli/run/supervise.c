#include "cli/run/supervise.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "cli/options.h"
#include "cli/run/check_setup.h"
#include "cli/run/child.h"
#include "control/client/admission.h"
#include "control/client/client.h"
#include "control/client/job.h"

static uint64_t error_status;
static bool requires_traffic;
static struct job job;

const char *verdict_set_error_status(const char *value)
{
	return parse_number(value, 1, 255, &error_status) ? NULL : "a number from 1 to 255";
}

const char *verdict_require_traffic(const char *value)
{
	requires_traffic = true;
	return NULL;
}

bool verdict_is_wanted(void)
{
	return error_status || requires_traffic;
}

/* A failure is printed, but the command still runs, as it may not need this fabric. */
static void hold_agent(const struct settings *settings)
{
	struct admission admission;
	struct message message;
	struct client client;

	if (client_connect_or_start(&client, settings))
		return;
	message_init(&message, REQUEST_ADMISSION, NULL, 0);
	if (!client_call(&client, &message, sizeof(admission), 0)) {
		memcpy(&admission, message.body, sizeof(admission));
		lease_take(&admission.lease);
		admission_export(&admission, settings);
	}
	client_close(&client);
}

static bool needs_own_reporter(const struct job_files *files)
{
	struct settings trial = { .check = CHECK_OFF };

	if (verdict_is_wanted())
		return true;
	settings_set_check(&trial, setting_text(ENV_CHECK) ?: "off");
	return trial.check != CHECK_OFF &&
	       (options_were_given(TAKES_CHECK) || !job_has_files(job_inherited(), files));
}

/* Returns 0 or an exit status. */
static int prepare(const struct settings *settings, bool is_supervised)
{
	struct job_files files;
	int error;

	if (checking_prepare(error_status))
		return EXIT_USAGE;
	hold_agent(settings);
	job_files_read(&files);
	if (!needs_own_reporter(&files))
		return 0;
	error = job_start(&job, &files, is_supervised ? settings->root : NULL);
	if (!error)
		error = job_export(&job);
	/* Findings are then printed without their stacks, which is no ground for a verdict. */
	if (!error || !verdict_is_wanted())
		return 0;
	log_error("cannot run " REPORTER_PROGRAM ", which gives the verdict: %s", strerror(-error));
	return EXIT_CANNOT_LAUNCH;
}

int become_job(const struct settings *settings, job_body *body, void *argument)
{
	return prepare(settings, false) ?: body(settings, argument);
}

/* Returns a wait status. */
static int run_child(const struct settings *settings, job_body *body, void *argument)
{
	sigset_t signals = child_signals(), saved;
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	pid_t parent = getpid(), child;

	sigprocmask(SIG_BLOCK, &signals, &saved);
	child = fork();
	if (child > 0)
		return child_await(child);
	if (child < 0) {
		log_error("cannot start a process: %s", strerror(errno));
		return W_EXITCODE(EXIT_CANNOT_LAUNCH, 0);
	}
	/* SIGKILL cannot be passed on in any other way. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &saved, NULL);
	_exit(getppid() == parent ? body(settings, argument) : EXIT_CANNOT_LAUNCH);
}

static void explain_no_traffic(const struct job_verdict *verdict)
{
	log_error("--require-traffic: the command succeeded, but no RDMA data moved: %s",
		  verdict->opened_devices ?
			  "it opened the adapter, and may then have chosen TCP or shared memory" :
			  "none of its processes opened the adapter");
}

int supervise_job(const struct settings *settings, job_body *body, void *argument)
{
	struct job_verdict verdict = { 0 };
	int status = prepare(settings, true);

	if (status)
		return status;
	status = run_child(settings, body, argument);
	if (job_exists(&job) && job_conclude(&job, &verdict) && verdict_is_wanted()) {
		log_error("there is no verdict, as " REPORTER_PROGRAM " has gone");
		return status ? child_end_like(status) : EXIT_CANNOT_LAUNCH;
	}
	if (error_status && verdict.errors)
		return (int)error_status;
	if (requires_traffic && !status && !verdict.has_traffic) {
		explain_no_traffic(&verdict);
		return EXIT_FAILURE;
	}
	return child_end_like(status);
}
