/*
 * Messages on stderr, one line each. The function that knows the cause of a failure logs it, once,
 * with the values involved. Control characters in a message are shown as '?'. Logging keeps errno,
 * allocates nothing and is no cancellation point.
 */
#pragma once

#include "base/util.h"

#define LOG_LINE_MAX 1024

/* Explains a refusal or a drop, if the user asked for that by setting VERBENA_LOG=1. */
void log_reason(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((cold));

/* Logs a reason, and has the value of @error. */
#define log_fail(error, ...) (log_reason(__VA_ARGS__), (error))

/* Always printed: for trouble that the program cannot explain, such as an unreachable fabric. */
void log_error(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((cold));
