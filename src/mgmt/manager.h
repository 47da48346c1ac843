/* The built-in subnet manager. */
#pragma once

#include "mgmt/subnet.h"

int manager_start(struct subnet *subnet);
void manager_stop(struct subnet *subnet);
void manager_sweep(struct subnet *subnet);
