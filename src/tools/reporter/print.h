/* A finding as text, in one write so that it mixes with no other output, and as JSON. */
#pragma once

#include <jansson.h>

#include "tools/common/suppressions.h"
#include "tools/reporter/symbols.h"

struct finding {
	struct report report;
	struct trace traces[REPORT_STACKS];
	const char *host;
	const struct suppression *suppression; /* The first that matches, or NULL. */
};

/* What the summary needs of a finding, by which time the program's files may have gone. */
struct finding_digest {
	json_t *record;
	json_t *hosts;
	char *place; /* May be NULL. */
	const struct suppression *suppression;
};

void print_finding(const struct finding *finding, int fd);

struct finding_digest finding_digest(const struct finding *finding);
void digest_add_host(struct finding_digest *digest, const char *host);
/* Turns the record of the first time into that of all @total times. */
const json_t *digest_total_record(struct finding_digest *digest, uint64_t total);
/* One line of the summary, on stderr. */
void print_total(const struct finding_digest *digest, uint64_t total);
