/*
 * What the agent has done to the adapter from outside: changes of a port, a fatal error, and QPs
 * that are to fail. It publishes those in the directory, and rings the doorbell.
 */
#pragma once

#include "device/engine/engine.h"

/* Leaves what has happened so far to the past. */
void notices_init(struct engine *engine);

/* Called with the lock. Raises the events that are due, and fails the QPs that are to. */
void notices_take(struct engine *engine);
