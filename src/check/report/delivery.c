#include "check/report/delivery.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "base/sys.h"
#include "control/client/job.h"

#define NULL_DEVICE makedev(1, 3)

/* From before the program could change its environment. */
static struct job_files files;

static struct stat known_stderr;
static pid_t process; /* Not that of a child of vfork(), which runs on our memory. */

static struct job own_job;

void delivery_start(void)
{
	job_inherited();
	job_files_read(&files);
	sys_fstat(STDERR_FILENO, &known_stderr);
	process = getpid();
}

/* What a daemon throws away, the job still gets. */
void delivery_follow_stderr(void)
{
	struct stat status;

	if (process && process == getpid() && !sys_fstat(STDERR_FILENO, &status) &&
	    status.st_rdev != NULL_DEVICE)
		known_stderr = status;
}

/* A program that has closed every descriptor may have its data under that number by now. */
static int unchanged_stderr(void)
{
	struct stat status;

	return !sys_fstat(STDERR_FILENO, &status) && status.st_dev == known_stderr.st_dev &&
			       status.st_ino == known_stderr.st_ino ?
		       STDERR_FILENO :
		       -1;
}

void delivery_count_unreported_error(void)
{
	struct job_counts *counts = job_inherited()->counts;

	if (counts)
		counts->unreported_errors++;
}

/* With no reporter there are no stacks and no suppressions, but an error must still count. */
static void print_plainly(const struct report *report, int error)
{
	log_error("%s [%s] %s (cannot run " REPORTER_PROGRAM " for the rest: %s)",
		  report->is_error ? "error" : "warning", rule_id(report->rule), report->message,
		  strerrordesc_np(-error));
	if (report->is_error)
		delivery_count_unreported_error();
}

_Atomic uint64_t *delivery_send(const struct report *report, uint64_t site)
{
	struct job *job = job_inherited();
	bool fits = job_has_files(job, &files);
	_Atomic uint64_t *total = NULL;
	int error = -ENOENT;

	if (fits && !job_exists(&own_job))
		error = job_submit(job, report, site, unchanged_stderr(), &total);
	/* A program whose job has once answered may since have forbidden itself to spawn. */
	if (error == -ENOENT && !(fits && job->counts)) {
		error = job_exists(&own_job) ? 0 : job_start(&own_job, &files, NULL);
		if (!error)
			error = job_submit(&own_job, report, site, unchanged_stderr(), &total);
	}
	if (error)
		print_plainly(report, error);
	return total;
}

static bool is_first_in(const struct job *job)
{
	return job->ticket.first_process == getpid();
}

bool delivery_ends_job(void)
{
	return is_first_in(&own_job) || is_first_in(job_inherited());
}

void delivery_conclude(void)
{
	struct job_verdict verdict;

	if (is_first_in(&own_job))
		job_conclude(&own_job, &verdict);
	if (is_first_in(job_inherited()))
		job_conclude(job_inherited(), &verdict);
}

void delivery_reset_in_child(void)
{
	own_job.ticket = (struct job_ticket){ 0 };
	own_job.counts = NULL;
	process = getpid();
}
