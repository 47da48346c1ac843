#include "control/protocol/token.h"

#include <string.h>

#include "base/sys.h"

static const char digits[] = "0123456789abcdef";

void token_format(char *text, const void *bytes, size_t size)
{
	for (const uint8_t *byte = bytes; size--; byte++) {
		*text++ = digits[*byte >> 4];
		*text++ = digits[*byte & 15];
	}
	*text = '\0';
}

const char *token_parse(void *bytes, size_t size, const char *text)
{
	memset(bytes, 0, size);
	if (!text || strspn(text, digits) != 2 * size)
		return NULL;
	for (uint8_t *byte = bytes; size--; byte++, text += 2)
		*byte = (uint8_t)((strchr(digits, text[0]) - digits) << 4 |
				  (strchr(digits, text[1]) - digits));
	return text;
}

int token_generate(void *bytes, size_t size)
{
	return sys_call(getrandom, bytes, size, 0) == (long)size ? 0 : -EIO;
}
