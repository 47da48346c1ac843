/* A thread that prints findings which no call of the program's does, and looks for hangs. */
#pragma once

#include "device/objects/context.h"

/* The engine while any context is open, or else NULL. It changes under that engine's lock. */
extern struct engine *watched_engine;

/* The first context starts the thread, and the last stops it. Not under the engine's lock. */
void watchdog_add(struct context *context);
void watchdog_remove(struct context *context);

void watchdog_reset_in_child(void);
