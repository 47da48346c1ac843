/* The forms in which `verbena report` writes a list of findings to stdout. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "cli/report/records.h"

void write_text(const json_t *findings);
void write_sarif(const json_t *findings);
void write_junit(const json_t *findings);

/* What the forms share. Each puts a finding's text without control characters. */
typedef void describer(FILE *out, const json_t *object);

describer describe_finding; /* In several lines, as the checker does. */
describer describe_mistake; /* The call, and what is wrong with it. */
describer describe_extent; /* How often, and on which hosts. */
describer describe_frame;

/* What @describe puts, for the caller to free. */
char *description(describer *describe, const json_t *object);

static inline bool is_suppressed(const json_t *finding)
{
	return !strcmp(text_in(finding, "type"), "suppressed");
}

/* One that counts, as for --error-exitcode. */
static inline bool is_error(const json_t *finding)
{
	return !is_suppressed(finding) && !strcmp(text_in(finding, "severity"), "error");
}
