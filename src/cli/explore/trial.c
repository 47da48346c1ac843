#include "cli/explore/trial.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/run/launch.h"
#include "cli/run/supervise.h"

static char directory[PATH_MAX];

int trials_prepare(void)
{
	const char *parent = setting_text("TMPDIR");

	snprintf(directory, sizeof(directory), "%s/verbena-explore.XXXXXX",
		 parent && *parent == '/' ? parent : "/tmp");
	if (mkdtemp(directory))
		return 0;
	log_error("cannot create %.500s: %s", directory, strerror(errno));
	return -EIO;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	remove(path);
	return 0;
}

void trials_clean_up(void)
{
	nftw(directory, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

const char *trial_file(const struct trial *trial, const char *kind)
{
	static char path[sizeof(directory) + 32];

	snprintf(path, sizeof(path), "%s/%u.%s", directory, trial->number, kind);
	return path;
}

static void export_fault(const struct planned_fault *fault)
{
	char *spec, seed[sizeof("4294967295")];

	if (asprintf(&spec, "%s,%s", setting_text(ENV_FAULT) ?: "none", fault->spec) < 0)
		_exit(EXIT_CANNOT_LAUNCH);
	setenv(ENV_FAULT, spec, 1);
	free(spec);
	snprintf(seed, sizeof(seed), "%u", fault->seed);
	if (fault->seed)
		setenv(ENV_SEED, seed, 1);
	unsetenv(ENV_PCAP);
}

static void export_settings(const struct trial *trial)
{
	char fabric[NAME_SIZE];

	snprintf(fabric, sizeof(fabric), "explore-%s-%u", strrchr(directory, '.') + 1,
		 trial->number);
	setenv(ENV_FABRIC, fabric, 1);
	setenv(ENV_REPORT, trial_file(trial, "report"), 1);
	if (trial->fault) {
		export_fault(trial->fault);
	} else {
		setenv(ENV_CALL_LOG, trial_file(trial, "calls"), 1);
		sys_close(creat(getenv(ENV_CALL_LOG), 0600));
	}
}

static int exec_command(const struct settings *settings, void *command)
{
	return launch_exec(settings, command);
}

static int run_trial(const struct trial *trial, char **command)
{
	int input = sys_open("/dev/null", O_RDONLY);
	int output = sys_open(trial_file(trial, "log"), O_WRONLY | O_CREAT | O_APPEND);
	struct settings settings;
	sigset_t none;

	if (dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
	    dup2(output, STDERR_FILENO) < 0)
		return EXIT_CANNOT_LAUNCH;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	export_settings(trial);
	if (settings_from_environment(&settings))
		return EXIT_CANNOT_LAUNCH;
	return supervise_job(&settings, exec_command, command);
}

int trial_start(struct trial *trial, char **command, uint64_t deadline_ns)
{
	static unsigned int count;
	pid_t pid;

	json_decref(trial->findings);
	*trial = (struct trial){ trial->fault, count++, .deadline_ns = deadline_ns };
	pid = fork();
	if (pid < 0) {
		log_error("cannot start a process: %s", strerror(errno));
		return -EAGAIN;
	}
	/* Both do this, so that it is done before either goes on. */
	setpgid(pid, pid);
	if (!pid)
		_exit(run_trial(trial, command));
	trial->pid = pid;
	return 0;
}

static json_t *read_findings(const char *path)
{
	json_t *findings = json_array(), *record;
	FILE *file = fopen(path, "re");

	while (file && (record = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)))
		json_array_append_new(findings, record);
	if (file)
		fclose(file);
	return findings;
}

bool trial_finish(struct trial *trial, uint64_t now_ns)
{
	siginfo_t ended = { 0 };

	/* It stays a zombie, so that its number still names its group. */
	waitid(P_PID, (id_t)trial->pid, &ended, WEXITED | WNOHANG | WNOWAIT);
	if (!ended.si_pid && now_ns < trial->deadline_ns)
		return false;
	kill(-trial->pid, SIGKILL);
	waitpid(trial->pid, &trial->status, 0);
	trial->pid = 0;
	trial->has_hung = !ended.si_pid;
	trial->findings = read_findings(trial_file(trial, "report"));
	return true;
}

const char *record_text(const json_t *record, const char *field)
{
	return json_string_value(json_object_get(record, field)) ?: "";
}

json_t *trial_injection(const struct trial *trial)
{
	json_t *record;
	size_t i;

	json_array_foreach(trial->findings, i, record)
	{
		if (!strcmp(record_text(record, "rule"), rule_id(RULE_INJECTED)))
			return record;
	}
	return NULL;
}

int trial_signal(const struct trial *trial)
{
	int number = WEXITSTATUS(trial->status) - 128;

	if (trial->has_hung)
		return 0;
	if (WIFSIGNALED(trial->status))
		return WTERMSIG(trial->status);
	return number == SIGSEGV || number == SIGABRT || number == SIGBUS || number == SIGILL ||
			       number == SIGFPE ?
		       number :
		       0;
}
