/* Tries on this machine each thing that the adapter needs, and prints findings. */
#pragma once

#include "control/settings/settings.h"

/* Returns whether the adapter works here. */
bool probe_machine(const struct settings *settings);
