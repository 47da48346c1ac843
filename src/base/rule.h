/* The rules that a program can break. The code that finds a breach names its rule. */
#pragma once

enum rule {
#define RULE_GROUP(title)
#define RULE(constant, ...) RULE_##constant,
#include "base/rules.def"
#undef RULE
#undef RULE_GROUP
	RULE_COUNT
};

enum level {
	LEVEL_ERROR,
	LEVEL_WARNING,
	LEVEL_PEDANTIC, /* A warning that only --check=pedantic gives. */
};

const char *rule_id(enum rule rule);
enum level rule_level(enum rule rule);
