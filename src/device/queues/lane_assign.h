/* What goes in which lane: the CQs that one thread polls, and all that QPs and SRQs tie to those.
 */
#pragma once

#include "device/engine/engine.h"

/* Takes the whole engine. Returns whether there is more than one lane. */
bool lanes_assign(struct engine *engine);
