/* A finding as text and as JSON, each in one write, so that processes do not mix their lines. */
#pragma once

#include "tools/common/suppressions.h"
#include "tools/reporter/symbols.h"

struct finding {
	struct report report;
	struct trace traces[REPORT_STACKS];
	const struct suppression *suppression; /* The first that matches, or NULL. */
};

void print_text(const struct finding *finding);
void print_json(const struct finding *finding, const char *path);
