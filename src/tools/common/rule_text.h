/* What the manual says about each rule. */
#pragma once

#include "base/rule.h"

struct rule_page {
	const char *title;
	const char *fix;
	const char *text;
};

extern const struct rule_page rule_pages[RULE_COUNT];
