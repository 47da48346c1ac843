/* Turns return addresses into functions, files and lines. */
#pragma once

#include "control/shared/report.h"

/* Inlining makes several places of one frame. */
#define MAX_PLACES (3 * REPORT_FRAMES)

struct place {
	const char *module;
	uint64_t address;
	const char *function; /* NULL if it is not known, like the next. */
	const char *file;
	int line;
};

struct trace {
	const struct report_stack *stack;
	size_t count;
	struct place places[MAX_PLACES];
};

/* @trace points into @report. It starts at the call of a verb, and leaves out libc at its end. */
void symbols_resolve(struct trace *trace, const struct report *report, uint32_t index);

/* Forgets files that have been rebuilt, and the oldest of many. Earlier traces become invalid. */
void symbols_refresh(void);
