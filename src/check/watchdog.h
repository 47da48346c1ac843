/* A thread that prints findings which no call of the program's does, and looks for hangs. */
#pragma once

struct context;

/* The first context starts the thread, and the last stops it. Not under the engine's lock. */
void watchdog_add(struct context *context);
void watchdog_remove(struct context *context);

/* For the process's exit: reports what was waiting for a later packet or call. */
void watchdog_conclude(void);

void watchdog_reset_in_child(void);
