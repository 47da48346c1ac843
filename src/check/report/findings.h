/*
 * The process's findings. Each is kept, so that its repeats can be folded into a count. Finding
 * files and lines takes a library and a heap, so the job's reporter does the printing.
 */
#pragma once

#include <stdatomic.h>

#include "base/rule.h"
#include "check/report/stack.h"

/* A futex that changes with each new finding. */
extern _Atomic uint32_t findings_sequence;

void findings_start(bool is_pedantic);
bool findings_are_pedantic(void);

/* Fills in a report with no stacks, at the level of its rule. */
void finding_begin(struct report *report, enum rule rule, const char *call, const char *format, ...)
	PRINTF_LIKE(4, 5);

/* Makes it a warning, which says how to suppress it. */
static inline void finding_may_be_meant(struct report *report)
{
	report->is_error = false;
	report->may_be_meant = true;
}

/* One of the same rule and @site, which is a stack, is a repeat. Safe under any lock. */
void finding_submit(const struct report *report, uint16_t site);

/* These return when all that has been submitted is printed. Never under the engine's lock. */
void findings_flush(void);
/* Does nothing unless a finding may be the program's reason to die in the next instant. */
void findings_flush_urgent(void);
/* For the process's exit. If that ends a job, the job's summary is printed too. */
void findings_conclude(void);
/* The same for _exit(), which runs no destructor. The checker need not be on. */
void findings_conclude_abruptly(void);

void findings_reset_in_child(void);
