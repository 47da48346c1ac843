/* Numbers that users write. */
#pragma once

#include "base/util.h"

/* Takes a decimal number, or a hexadecimal one after 0x. Leaves @value alone if it fails. */
bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *value);
