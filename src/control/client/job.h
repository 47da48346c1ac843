/*
 * A job is all that one `verbena run` starts. Its reporter prints each finding once, watches for
 * traffic, and gives the verdict. Nothing here prints, or waits for longer than a minute.
 */
#pragma once

#include "control/protocol/job.h"

/* The ticket, and then the directory that holds the reporter's socket, if one does. */
#define ENV_JOB "VERBENA_JOB"

struct job {
	struct job_ticket ticket; /* All zeroes for no job. */
	char directory[PATH_MAX];
	struct job_counts *_Atomic counts; /* NULL until a reply has brought them. */
};

/* What a reporter takes from the environment, saved before a program can change that. */
struct job_files {
	char suppress[sizeof(ENV_SUPPRESS "=") + PATH_MAX];
	char report[sizeof(ENV_REPORT "=") + PATH_MAX];
};

/* The job in which this process was started. It may be none, but is never NULL. */
struct job *job_inherited(void);

static inline bool job_exists(const struct job *job)
{
	return job->ticket.address;
}

void job_files_read(struct job_files *files);
bool job_has_files(const struct job *job, const struct job_files *files);

/*
 * Starts a reporter for a new job within the inherited one, whose first process is the caller. With
 * a @directory, the job can be reached from other network namespaces too.
 */
int job_start(struct job *job, const struct job_files *files, const char *directory);

/* Makes @job the one that this process's children inherit. */
int job_export(const struct job *job);

/* Lets the job see the traffic in @view_fd. This process's findings are on @host from now on. */
int job_join(struct job *job, const char *host, int view_fd, uint64_t view_offset);

/*
 * Returns once the finding has been printed, if it is new: on @stderr_fd, or on the job's stderr if
 * that is negative. The caller adds each repeat to *@total. Returns -ENOENT if no reporter listens.
 */
int job_submit(struct job *job, const struct report *report, uint64_t site, int stderr_fd,
	       _Atomic uint64_t **total);

int job_add_inner_error(struct job *job);

/* Has the summary printed. Only the job's first process may ask. */
int job_conclude(struct job *job, struct job_verdict *verdict);

/* An abstract address survives chroot(), setuid() and `rm -rf /tmp`, but no change of network. */
socklen_t job_abstract_address(struct sockaddr_un *address, const struct job_ticket *ticket);
/* The other, in the open @directory_fd. */
void job_file_address(struct sockaddr_un *address, const struct job_ticket *ticket,
		      const char *directory, int directory_fd);
