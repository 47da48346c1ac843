/* How the programs behind `verbena demo`, `verbena cmpost` and `verbena ipoib` fail. */
#pragma once

#include "base/util.h"

/* Goes before each message. */
extern const char *die_prefix;
/* If set, this takes the program's progress line off the terminal first. */
extern void (*die_erase)(void);

/* Prints one line, and exits with status 1 without running exit handlers. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1, 2);

/* These die if @call has failed: with a positive errno, with -1 and errno, or with NULL. */
void must(int result, const char *call);
void *must_get(void *object, const char *call);
