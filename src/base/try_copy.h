/* Copies that may fault, at the price of some fifteen instructions. */
#pragma once

#include <signal.h>

#include "base/util.h"

/* Like memcpy(). It holds nothing, so that it can be abandoned at any instruction. */
typedef void *copy_function(void *to, const void *from, size_t length);

/* Calls @copy. Returns false if that has faulted in either buffer, and try_copy_recover() ran. */
bool try_copy(void *to, const void *from, size_t length, copy_function *copy);

/*
 * For a handler of SIGSEGV and SIGBUS, with its arguments. Returns whether the signal is a fault of
 * try_copy(), which then fails when the handler returns.
 */
bool try_copy_recover(const siginfo_t *info, ucontext_t *context);
