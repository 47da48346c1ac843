/* The snapshot of a fabric, for the subcommands that read it. */
#pragma once

#include "control/client.h"

/* Returns pages for the caller to free, all zeroes if no agent runs, or NULL after saying why. */
const struct fabric_status *status_fetch(const struct settings *settings);
