#include "tools/common/text.h"

#include <string.h>

/* What Windows calls Unicode. A name is ASCII, so '?' serves for any other character. */
static size_t narrow_utf16(char *text, size_t size)
{
	const uint8_t *bytes = (const uint8_t *)text;
	bool is_big_endian = bytes[0] == 0xfe;
	size_t length = 0;

	for (size_t i = 2; i + 1 < size; i += 2) {
		unsigned int unit = bytes[i + !is_big_endian] << 8 | bytes[i + is_big_endian];

		text[length++] = (char)(unit < 0x80 ? unit : unit == 0xa0 ? ' ' : '?');
	}
	text[length] = '\0';
	return length;
}

/* Editors and web pages leave these behind, and nobody sees them. */
static void blank_invisibles(char *text)
{
	static const char *const invisibles[] = { "\xef\xbb\xbf", "\xc2\xa0", "\xe2\x80\x8b",
						  "\x1a" };

	for (size_t i = 0; i < ARRAY_SIZE(invisibles); i++) {
		for (char *at = text; (at = strstr(at, invisibles[i]));)
			memset(at, ' ', strlen(invisibles[i]));
	}
}

bool text_make_plain(char *text, size_t size)
{
	if (!strncmp(text, "\xff\xfe", 2) || !strncmp(text, "\xfe\xff", 2))
		size = narrow_utf16(text, size);
	if (strlen(text) != size)
		return false;
	blank_invisibles(text);
	return true;
}

char *text_next_line(char **rest)
{
	char *line = *rest;
	char *end = line + strcspn(line, "\r\n");

	*rest = *end ? end + 1 + !strncmp(end, "\r\n", 2) : NULL;
	*end = '\0';
	return line;
}

void text_put_plain(FILE *out, const char *text)
{
	for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
		bool is_c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;

		at += is_c1;
		putc(is_c1 || *at < ' ' || *at == 0x7f ? '?' : *at, out);
	}
}
