/* Runs `verbena fault` from a test program. */
#pragma once

#include <spawn.h>
#include <stdarg.h>
#include <sys/wait.h>

#include "harness.h"

/* The peer's. */
static inline const char *far_fabric(void)
{
	return harness_options.udp ? "far" : "default";
}

/* Splits the text at spaces into the command's arguments, and returns its exit status. */
PRINTF_LIKE(1, 2) static inline int try_fault(const char *format, ...)
{
	char subcommand[] = "fault", text[256], *rest = text;
	char *words[16] = { getenv("VERBENA"), subcommand };
	va_list arguments;
	int status;
	pid_t pid;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (size_t i = 2; i < ARRAY_SIZE(words) - 1; i++)
		words[i] = strsep(&rest, " ");
	if (!words[0] || posix_spawn(&pid, words[0], NULL, NULL, words, environ) ||
	    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) != pid)
		return -1;
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

#define fault(...) assert_int_equal(try_fault(__VA_ARGS__), 0)
