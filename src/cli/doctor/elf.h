/* Decides, from its file alone, whether a program will take a preloaded library. */
#pragma once

#include "base/util.h"

/* Looks @name up as a shell would, follows its interpreters, and prints findings. */
bool inspect_program(const char *name);

/* The same, but prints only one line on stderr, and only if the program would find no device. */
void warn_if_unserved(const char *name);
