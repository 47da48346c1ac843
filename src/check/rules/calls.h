/* Calls that fail, or that break a rule and go on. What is noted here is the calling thread's. */
#pragma once

#include "base/log.h"
#include "device/object.h"

/* As the observer's call_enter() and call_return(). */
void calls_enter(void);
void calls_return(const char *function, int error);

/* Takes a breach that is about no QP. */
void calls_note(struct breach breach, const char *text);

/* The call is going to fail, and its report gets the object's history. */
void calls_concern(const struct object *object);
void calls_find_busy(const struct object *object); /* Under the engine's lock. */
void calls_find_missing(const struct object *object); /* It is only compared. */
