#include "cli/doctor/finding.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

bool finding(enum verdict verdict, const char *subject, const char *format, ...)
{
	static const char *const words[] = {
		[VERDICT_OK] = "ok",
		[VERDICT_NOTE] = "note",
		[VERDICT_FAIL] = "FAIL",
	};
	char text[3 * PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (char *c = text; *c; c++) {
		if (iscntrl((unsigned char)*c))
			*c = '?';
	}
	printf("%-4s  %-13s  %s\n", words[verdict], subject, text);
	/* Keeps the line in order with what goes to stderr, and out of a forked child's buffer. */
	fflush(stdout);
	return verdict != VERDICT_FAIL;
}
