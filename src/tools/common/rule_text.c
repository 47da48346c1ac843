#include "tools/common/rule_text.h"

const struct rule_page rule_pages[RULE_COUNT] = {
#define RULE_GROUP(title)
#define RULE(constant, id, level, title, fix, text) { title, fix, text },
#include "base/rules.def"
};
