/*
 * The protocol of a job's reporter, in the agent's messages. A client connects anew for each
 * request, so that a program has no descriptor of ours to close.
 */
#pragma once

#include "control/protocol/lease.h"
#include "control/protocol/message.h"

#define REPORTER_PROGRAM "verbena-report"

/* How many different findings a job keeps. */
#define JOB_FINDINGS 4000

enum job_request_type {
	JOB_JOIN, /* a process's view -> the job_counts */
	JOB_FINDING, /* its stderr or nothing, then a struct report -> a uint32_t, the job_counts */
	JOB_INNER_ERROR, /* A job within this one has had an error. */
	JOB_CONCLUDE, /* From the job's first process, as it ends -> job_verdict */
};

struct job_request {
	uint64_t secret;
	uint64_t site; /* With the rule, this tells a finding from others in every process. */
	char host[NAME_SIZE];
	uint64_t view_offset; /* In the file of a JOB_JOIN. */
};

/* All of the job's processes add to these, so that nothing is lost when one is killed. */
struct job_counts {
	_Atomic uint64_t unreported_errors; /* Those that could not be sent to the reporter. */
	_Atomic uint64_t totals[JOB_FINDINGS + 1]; /* The last is for all that found no place. */
};

struct job_verdict {
	uint64_t errors;
	uint32_t opened_devices;
	uint32_t has_traffic;
};

/*
 * The reply to the one message on the reporter's standard input, which carries a pidfd of the job's
 * first process where the kernel has those. The caller fills in the last two fields.
 */
struct job_ticket {
	uint64_t address;
	uint64_t secret; /* Any user can see the address. */
	struct lease lease;
	uint64_t files; /* A hash of the paths of the report and the suppressions. */
	int64_t first_process;
};
