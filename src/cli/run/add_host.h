/* Makes a host known to its fabric before any program runs on it. */
#pragma once

#include "control/client/client.h"

/* Adds every port of the host that @settings describe. Prints why it fails. */
int add_host(struct client *client, const struct settings *settings);
