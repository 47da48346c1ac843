/*
 * A file of suppressions: on each line a rule, and a pattern for where in the program it may break.
 */
#pragma once

#include "base/rule.h"
#include "base/util.h"

struct suppression {
	enum rule rule; /* RULE_COUNT for every rule. */
	const char *pattern;
	unsigned int line;
};

struct suppressions {
	char *text;
	struct suppression *items;
	size_t count;
};

/* Prints the cause of a failure, with its line. */
int suppressions_load(struct suppressions *suppressions, const char *path);
void suppressions_free(struct suppressions *suppressions);

/* Takes an id in any case, with '_' for '-' or in brackets. Returns RULE_COUNT if there is none. */
enum rule rule_find(const char *id);
