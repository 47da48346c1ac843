/*
 * Keeps the registered pages that a system call is about to take from the program. They are set
 * aside before the call, and afterwards either given to their regions or put back. All of this is
 * between pins_lock() and pins_unlock().
 */
#pragma once

#include "device/memory/pin.h"

enum loss {
	LOSS_OF_MAPPING, /* The pages are unmapped, or something else is mapped over them. */
	LOSS_OF_PRIVATE_PAGES, /* The mapping stays, and finds shared pages again. */
	LOSS_OF_FILE_PAGES, /* They leave their file, and so every mapping of it. */
};

void retain(struct range pages, enum loss loss);

/* One of these ends each series of retain() calls. */
void retain_commit(struct release release);
void retain_undo(void);
