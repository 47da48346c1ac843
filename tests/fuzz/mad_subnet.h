/* The part of the MAD target that drives the subnet: its agents, its administrator and RMPP. */
#pragma once

#include "fuzz.h"

/* An input that starts with this byte is for the subnet. */
#define FOR_SUBNET 0xff

void fuzz_subnet(struct input *input);
