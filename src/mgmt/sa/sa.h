/* The built-in subnet administrator (IBA chapter 15). */
#pragma once

#include "mgmt/subnet.h"

int sa_start(struct subnet *subnet);
void sa_stop(struct subnet *subnet);
/* Forgets what clients have registered. */
void sa_reset(struct subnet *subnet);
/* Writes the groups into the multicast tables, after the linear ones have changed. */
void sa_route_groups(struct subnet *subnet);
