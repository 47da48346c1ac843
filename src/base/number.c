#include "base/number.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
	bool is_hexadecimal = !strncasecmp(text, "0x", 2);
	const char *digits = is_hexadecimal ? text + 2 : text;
	int saved_errno = errno;
	uint64_t number;
	bool overflows;

	if (!*digits ||
	    digits[strspn(digits, is_hexadecimal ? "0123456789abcdefABCDEF" : "0123456789")])
		return false;
	errno = 0;
	number = strtoull(digits, NULL, is_hexadecimal ? 16 : 10);
	overflows = errno;
	errno = saved_errno;
	if (overflows || number < least || number > most)
		return false;
	*value = number;
	return true;
}
