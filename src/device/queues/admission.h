/* The one way up from a link: finds the QPs that a packet is for, and lets it in or counts a drop.
 */
#pragma once

#include "device/engine/engine.h"

/* What the engine is to its link. */
extern const struct link_user_ops admission_ops;
