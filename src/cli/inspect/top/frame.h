/* One picture of `verbena top`: the rates between two samples. */
#pragma once

#include "cli/inspect/top/screen.h"
#include "control/protocol/protocol.h"

struct sample {
	const struct fabric_status *status;
	uint64_t time_ns;
};

/* With a @screen, the busiest rows that fit it, and each line clears what it does not cover. */
void frame_print(const char *fabric, const struct sample *before, const struct sample *now,
		 const struct screen_size *screen);
