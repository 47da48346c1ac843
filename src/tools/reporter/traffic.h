/* Whether a job has moved data. It is read from each process's view, which outlives the process. */
#pragma once

#include "control/protocol/job.h"

void traffic_watch(int view_fd, uint64_t view_offset);

/* Looks at each view, and lets go of those that have nothing more to tell. */
void traffic_sweep(void);

void traffic_judge(struct job_verdict *verdict);
