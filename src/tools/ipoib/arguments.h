/* What `verbena ipoib` passes to its program. */
#pragma once

#include "ipoib/ipoib.h"

#define IPOIB_PROGRAM "verbena-ipoib"

enum {
	ARGUMENT_NAME = 1,
	ARGUMENT_PKEY, /* In hexadecimal. */
	ARGUMENT_ADDRESSES,
};

/* Takes ADDRESS[/PREFIX], for a unicast address. The prefix defaults to 24 or 64. */
bool prefix_parse(const char *text, struct ipoib_prefix *prefix);
