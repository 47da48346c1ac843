#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"

void (*log_listener)(struct breach breach, const char *text);

static atomic_bool prints_reasons;

__attribute__((constructor)) void log_read_environment(void)
{
	const char *wanted = getenv("VERBENA_LOG");

	prints_reasons = wanted && *wanted && strcmp(wanted, "0") != 0;
}

static void write_line(const char *prefix, const char *text)
{
	char line[LOG_LINE_MAX];
	size_t length = 0;

	snprintf(line, sizeof(line), "%s%s", prefix, text);
	for (; line[length]; length++) {
		if ((unsigned char)line[length] < ' ' || line[length] == '\x7f')
			line[length] = '?';
	}
	line[length++] = '\n';
	sys_write(STDERR_FILENO, line, length);
}

void log_breach(struct breach breach, const char *format, ...)
{
	bool prints = atomic_load_explicit(&prints_reasons, memory_order_relaxed);
	char prefix[32], text[LOG_LINE_MAX - sizeof(prefix)];
	int saved_errno = errno, length = 0;
	va_list arguments;

	if (!prints && !log_listener)
		return;
	if (breach.qpn)
		length = snprintf(text, sizeof(text), "qp 0x%x: ", breach.qpn);
	va_start(arguments, format);
	vsnprintf(text + length, sizeof(text) - (size_t)length, format, arguments);
	va_end(arguments);
	if (prints) {
		snprintf(prefix, sizeof(prefix), "verbena[%d]: ", getpid());
		write_line(prefix, text);
	}
	if (log_listener)
		log_listener(breach, text);
	errno = saved_errno;
}

void log_error(const char *format, ...)
{
	static const char prefix[] = "verbena: ";
	char text[LOG_LINE_MAX - sizeof(prefix)];
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	write_line(prefix, text);
	errno = saved_errno;
}
