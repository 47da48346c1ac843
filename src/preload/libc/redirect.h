/*
 * Redirects one of libc's functions by a jump at its entry. A hook by name would not do where libc
 * calls the function itself, as free() does munmap().
 */
#pragma once

#include "base/util.h"

/* Whether a jump or a breakpoint is there, be it ours, a registration cache's or a debugger's. */
bool redirect_is_present(const void *function);

/* Where the jump leads, if it has one of the forms that UCX writes on x86-64, or else NULL. */
void *redirect_target(const void *function);

/* Other threads may be calling @function meanwhile. Returns 0 or a negative errno. */
int redirect(void *function, const void *replacement);
