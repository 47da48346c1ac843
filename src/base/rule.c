#include "base/rule.h"

static const struct {
	const char *id;
	enum level level;
} rules[] = {
#define RULE_GROUP(title)
#define RULE(constant, id, level, ...) { id, LEVEL_##level },
#include "base/rules.def"
};

const char *rule_id(enum rule rule)
{
	return rules[rule].id;
}

enum level rule_level(enum rule rule)
{
	return rules[rule].level;
}
