/* What a process under `verbena run` does as it starts and as it ends. */
#include "check/check.h"
#include "control/client/admission.h"
#include "control/client/job.h"
#include "preload/libc/libc.h"

/* Keeps the agent and the reporter there, so that this process never has to start them. */
__attribute__((constructor)) static void take_leases(void)
{
	lease_take(&admission_inherited()->lease);
	lease_take(&job_inherited()->ticket.lease);
}

/* dash and forked workers end in this way, and whoever waits may read the report at once. */
HOOK void _exit(int status)
{
	check_conclude_abruptly();
	real_libc()->_exit(status);
	__builtin_unreachable();
}
