#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"

PRINTF_LIKE(2, 0) static void write_line(const char *prefix, const char *format, va_list arguments)
{
	char line[LOG_LINE_MAX];
	size_t length = (size_t)snprintf(line, sizeof(line), "%s", prefix);

	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	for (; line[length]; length++) {
		if ((unsigned char)line[length] < ' ' || line[length] == '\x7f')
			line[length] = '?';
	}
	line[length++] = '\n';
	sys_write(STDERR_FILENO, line, length);
}

void log_reason(const char *format, ...)
{
	const char *wanted = getenv("VERBENA_LOG");
	int saved_errno = errno;
	char prefix[32];
	va_list arguments;

	if (!wanted || !*wanted || !strcmp(wanted, "0"))
		return;
	snprintf(prefix, sizeof(prefix), "verbena[%d]: ", getpid());
	va_start(arguments, format);
	write_line(prefix, format, arguments);
	va_end(arguments);
	errno = saved_errno;
}

void log_error(const char *format, ...)
{
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	write_line("verbena: ", format, arguments);
	va_end(arguments);
	errno = saved_errno;
}
