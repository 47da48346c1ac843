#include "tools/common/die.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

const char *die_prefix = "";
void (*die_erase)(void);

void die(const char *format, ...)
{
	char text[LOG_LINE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (die_erase)
		die_erase();
	fflush(stdout);
	log_error("%s%s", die_prefix, text);
	_Exit(EXIT_FAILURE);
}

void must(int result, const char *call)
{
	if (result)
		die("%s: %s", call, strerror(result < 0 ? errno : result));
}

void *must_get(void *object, const char *call)
{
	if (!object)
		die("%s: %s", call, strerror(errno));
	return object;
}
