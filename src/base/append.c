#include "base/append.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

PRINTF_LIKE(3, 0) static void append(char *text, size_t size, const char *format, va_list arguments)
{
	size_t used = strlen(text);

	vsnprintf(text + used, size - used, format, arguments);
}

void append_text(char *text, size_t size, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	append(text, size, format, arguments);
	va_end(arguments);
}

void append_item(char *list, size_t size, const char *format, ...)
{
	va_list arguments;

	if (*list)
		append_text(list, size, ", ");
	va_start(arguments, format);
	append(list, size, format, arguments);
	va_end(arguments);
}
