/* What a process under `verbena run` does as it starts and as it ends. */
#include "check/report/delivery.h"
#include "check/report/findings.h"
#include "control/admission.h"
#include "control/job.h"
#include "preload/libc/libc.h"

/* Keeps the agent and the reporter there, so that this process never has to start them. */
__attribute__((constructor)) static void take_leases(void)
{
	lease_take(&admission_inherited()->lease);
	lease_take(&job_inherited()->ticket.lease);
}

/* dash ends in this way, and whoever waits for it may read the job's report at once. */
HOOK void _exit(int status)
{
	/* Any other process may be the child of a vfork(), on its parent's memory. */
	if (delivery_ends_job())
		findings_conclude();
	real_libc()->_exit(status);
	__builtin_unreachable();
}
