/* `verbena explore`: runs a command once for each thing that could fail under it. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/number.h"
#include "cli/cli.h"
#include "cli/doctor/elf.h"
#include "cli/explore/failure.h"
#include "cli/run/check_setup.h"

#define MAX_JOBS 256
#define MAX_SECONDS 1000000
/* A run has hung after this many times as long as the first one took, and this much more. */
#define HANG_FACTOR 10
#define HANG_MARGIN_S 5
#define LOOK_NS (100 * NS_PER_MS)
/* Between two lines of progress, where they cannot replace each other. */
#define PROGRESS_NS (10 * NS_PER_S)

static uint64_t jobs, budget_s, timeout_s;

static struct {
	char **command;
	sigset_t signals;
	int stop_signal;
	uint64_t end_ns;
	uint64_t hang_ns;
	struct plan plan;
	struct trial trials[MAX_FAULTS];
	/* What running beside others may have spoilt, such as by taking the command's TCP port. */
	bool is_doubtful[MAX_FAULTS];
	size_t tried;
	unsigned int failures;
} state;

static const char *set_jobs(const char *value)
{
	return parse_number(value, 1, MAX_JOBS, &jobs) ? NULL : "a number from 1 to 256";
}

static const char *set_seconds(uint64_t *seconds, const char *value)
{
	return parse_number(value, 1, MAX_SECONDS, seconds) ? NULL : "seconds, from 1 to 1000000";
}

static const char *set_budget(const char *value)
{
	return set_seconds(&budget_s, value);
}

static const char *set_timeout(const char *value)
{
	return set_seconds(&timeout_s, value);
}

static void erase_progress(void)
{
	if (isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
}

static void show_progress(const char *phase, size_t done, size_t count)
{
	static uint64_t next_ns;
	bool is_terminal = isatty(STDERR_FILENO);

	if (!is_terminal && clock_now_ns() < next_ns)
		return;
	next_ns = clock_now_ns() + PROGRESS_NS;
	erase_progress();
	fprintf(stderr, "verbena: %s: %zu of %zu%s", phase, done, count, is_terminal ? "" : "\n");
}

/* Waits a little for a trial to end. Returns false once the user or the budget says to stop. */
static bool pause_briefly(void)
{
	struct timespec pause = timespec_from_ns(LOOK_NS);
	int number = sigtimedwait(&state.signals, NULL, &pause);

	if (number > 0 && number != SIGCHLD)
		state.stop_signal = number;
	return !state.stop_signal && clock_now_ns() < state.end_ns;
}

/* Returns false if it was cut short, and so shows nothing. */
static bool run_alone(struct trial *trial, uint64_t deadline_ns)
{
	if (trial_start(trial, state.command, deadline_ns))
		return false;
	while (!trial_finish(trial, clock_now_ns())) {
		if (!pause_briefly()) {
			trial_finish(trial, NEVER);
			return false;
		}
	}
	return true;
}

static bool has_struck(const struct trial *trial)
{
	return trial->fault->seed || trial_injection(trial);
}

static void tell(const struct trial *trial)
{
	erase_progress();
	state.failures += failures_tell(trial, state.command);
}

static void judge(struct trial *trial)
{
	state.tried++;
	if (jobs == 1)
		tell(trial);
	else
		state.is_doubtful[trial - state.trials] =
			!has_struck(trial) || failures_has_new(trial);
}

static void run_side_by_side(void)
{
	size_t started = 0;

	do {
		for (size_t i = 0; i < started; i++) {
			if (state.trials[i].pid && trial_finish(&state.trials[i], clock_now_ns()))
				judge(&state.trials[i]);
		}
		while (started < state.plan.count && started - state.tried < jobs) {
			struct trial *trial = &state.trials[started];

			trial->fault = &state.plan.faults[started];
			if (trial_start(trial, state.command, clock_now_ns() + state.hang_ns))
				break;
			started++;
		}
		show_progress("faults tried", state.tried, state.plan.count);
	} while (state.tried < started && pause_briefly());
	for (size_t i = 0; i < started; i++) {
		if (state.trials[i].pid)
			trial_finish(&state.trials[i], NEVER);
	}
}

/* With no time left, what the first try has shown stands. */
static void settle_doubts(void)
{
	size_t count = 0, done = 0;

	for (size_t i = 0; i < state.plan.count; i++)
		count += state.is_doubtful[i];
	for (size_t i = 0; i < state.plan.count; i++) {
		struct trial *trial = &state.trials[i], again = { .fault = trial->fault };

		if (!state.is_doubtful[i])
			continue;
		show_progress("tried again, alone", done++, count);
		if (has_struck(trial) && !failures_has_new(trial))
			continue;
		if (!state.stop_signal && clock_now_ns() < state.end_ns &&
		    run_alone(&again, clock_now_ns() + state.hang_ns)) {
			json_decref(trial->findings);
			*trial = again;
		} else {
			json_decref(again.findings);
		}
		tell(trial);
	}
}

static bool learn(void)
{
	static struct trial first;
	uint64_t start_ns = clock_now_ns();

	if (!run_alone(&first, timeout_s ? start_ns + timeout_s * NS_PER_S : NEVER) ||
	    first.status) {
		log_error("with no fault the command must succeed, but it %s",
			  first.has_hung ? "has not ended" : "has failed");
		print_output(&first);
		return false;
	}
	state.hang_ns =
		timeout_s * NS_PER_S ?:
			HANG_FACTOR * (clock_now_ns() - start_ns) + HANG_MARGIN_S * NS_PER_S;
	failures_ignore(&first);
	plan_make(&state.plan, trial_file(&first, "calls"));
	if (!state.plan.count)
		log_error("the command makes no RDMA call, so there is nothing to explore");
	return state.plan.count;
}

static void print_conclusion(void)
{
	size_t missed = 0, count = state.plan.count + state.plan.left_out;

	for (size_t i = 0; i < state.plan.count; i++)
		missed += state.trials[i].findings && !state.trials[i].has_hung &&
			  !has_struck(&state.trials[i]);
	erase_progress();
	printf("%zu of %zu faults tried", state.tried, count);
	if (missed)
		printf(" (%zu never struck)", missed);
	printf(": %u failure%s\n", state.failures, state.failures == 1 ? "" : "s");
}

static void block_signals(void)
{
	sigemptyset(&state.signals);
	sigaddset(&state.signals, SIGCHLD);
	sigaddset(&state.signals, SIGHUP);
	sigaddset(&state.signals, SIGINT);
	sigaddset(&state.signals, SIGTERM);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &state.signals, NULL);
}

static int explore(const struct settings *settings, char **command)
{
	int status = EXIT_CANNOT_LAUNCH;

	if (settings->check == CHECK_OFF)
		setenv(ENV_CHECK, "on", 1);
	if (checking_prepare(true))
		return EXIT_USAGE;
	if (trials_prepare())
		return status;
	warn_if_unserved(command[0]);
	jobs = jobs ?: min_u64((uint64_t)get_nprocs(), MAX_JOBS);
	state.command = command;
	state.end_ns = budget_s ? clock_now_ns() + budget_s * NS_PER_S : NEVER;
	block_signals();
	if (learn()) {
		run_side_by_side();
		settle_doubts();
		print_conclusion();
		status = state.failures ? EXIT_FAILURE : EXIT_SUCCESS;
	}
	trials_clean_up();
	return state.stop_signal ? 128 + state.stop_signal : status;
}

static const struct command_option explore_options[] = {
	{ .name = "jobs",
	  .letter = 'j',
	  .value = "N",
	  .help = "runs side by side (default: one for each core)",
	  .set = set_jobs },
	{ .name = "budget",
	  .value = "SECONDS",
	  .help = "stop after this long, with what was found",
	  .set = set_budget },
	{ .name = "timeout",
	  .value = "SECONDS",
	  .help = "a run that takes longer has hung",
	  .set = set_timeout },
	{ 0 },
};

const struct command explore_command = {
	.name = "explore",
	.summary = "try every error path of a program",
	.operands = "[--] COMMAND...",
	.description =
		"Runs COMMAND to learn its calls, and then once for each place where one can fail,\n"
		"for failed and late completions, and for a lost peer. COMMAND may exit with any\n"
		"status. A crash, a hang or a new error of the checker is a failure, and gives 1.\n",
	.examples =
		"  verbena explore -- ./my-test\n"
		"  verbena explore --budget 300 --report found.jsonl -- ./server-and-client.sh\n",
	.max_operands = OPERANDS_ARE_A_COMMAND,
	.settings = TAKES_ALL_SETTINGS,
	.options = explore_options,
	.run = explore,
};
