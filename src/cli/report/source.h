/* Where a frame's source is, as a CI service wants to know it. */
#pragma once

#include <limits.h>

#include "cli/report/records.h"

struct source {
	/* Relative to the working directory if it lies there. Empty if the frame has no file. */
	char path[PATH_MAX];
	bool is_inside;
	bool exists;
};

void source_of(struct source *source, const json_t *frame);

/* The same for a path that is absolute, or relative to the working directory. */
void source_at(struct source *source, const char *path);

/* The frame that a user would look at first, since it is their own, or NULL if there is none. */
const json_t *stack_best_frame(const json_t *stack);
const json_t *finding_best_frame(const json_t *finding);
