/*
 * The terminal of `verbena top`. From screen_open() to screen_close() it shows a screen of its own
 * and takes single keys. Any signal that can be caught, and that ends or stops the program, first
 * puts it back as it was.
 */
#pragma once

#include "base/util.h"

struct screen_size {
	unsigned int rows;
	unsigned int columns;
};

/* Whether there is a terminal that can do this, with the program in its foreground. */
bool screen_is_available(void);

void screen_open(void);
void screen_close(void);

/* Moves to the top. screen_end_frame() clears what has not been written over since. */
struct screen_size screen_start_frame(void);
void screen_end_frame(void);

enum screen_event {
	SCREEN_TIMEOUT,
	SCREEN_REDRAW,
	SCREEN_QUIT,
};

enum screen_event screen_wait(uint64_t deadline_ns);
