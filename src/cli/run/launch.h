/* Starting a program on the adapter. Each function prints the cause of a failure. */
#pragma once

#include "control/settings/settings.h"

#define LIBRARY_NAME "libverbena.so"
#define DEMO_PROGRAM "verbena-demo"

/* Takes one variable of the program's environment. Returns 0 or a negative errno. */
typedef int launch_exporter(const char *name, const char *value);

/* Finds @name, a part of Verbena that lies beside the command. */
int launch_find_part(const char *name, char path[PATH_MAX]);

/* Calls @emit for each variable that the program needs. */
int launch_describe(const struct settings *settings, launch_exporter *emit);

/* Replaces this process with @command. Returns an exit status if it cannot. */
int launch_exec(const struct settings *settings, char **command);

/* The same for the part of Verbena that @command[0] names. */
int launch_exec_part(const struct settings *settings, char **command);
