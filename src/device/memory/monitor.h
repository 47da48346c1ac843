/* The system calls by which a program can give up pages, or its access to them. */
#pragma once

#include "base/util.h"

#define SYSCALL_ARGUMENTS 6

/* Whether this is one of those calls, and the process has a region that it could concern. */
bool monitor_wants(long number);

/*
 * Makes the call for the program, so that its regions keep their pages. Returns what the kernel
 * does, and leaves errno alone. It may be called in a signal handler, or inside an allocator.
 */
long monitor_call(long number, const long arguments[SYSCALL_ARGUMENTS]);

/*
 * Takes the @result of a system call of the library's own, under any lock. If that is a new mapping
 * where a region has lost its pages unnoticed, moves it out of peers' reach. Returns where it is.
 */
long monitor_own_result(long number, const long arguments[SYSCALL_ARGUMENTS], long result);
