/* The lines of `verbena doctor`'s report. */
#pragma once

#include "base/util.h"

enum verdict {
	VERDICT_OK,
	VERDICT_NOTE, /* Worth knowing, but nothing fails because of it. */
	VERDICT_FAIL,
};

/* Prints one line, with control characters as '?'. Returns false for VERDICT_FAIL. */
bool finding(enum verdict verdict, const char *subject, const char *format, ...) PRINTF_LIKE(3, 4);
