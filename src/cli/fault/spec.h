/* Packet faults as `verbena fault` takes and shows them. */
#pragma once

#include "control/settings/settings.h"

/* Takes the seed from @settings, or chooses one. Returns false, having said why, for a bad spec. */
bool spec_parse(struct packet_faults *faults, const char *spec, const struct settings *settings);

struct spec_text {
	char bytes[160];
};

/* In the form that spec_parse() takes. */
struct spec_text spec_text(const struct packet_faults *faults);
