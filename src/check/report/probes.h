/*
 * Some facts about a device can be learnt only by making a call and seeing it fail. Such a finding
 * is for --check=pedantic, unless the program creates nothing more and then exits with a failure.
 */
#pragma once

#include "control/shared/report.h"

bool is_probe(const struct report *report);

typedef void probe_sink(const struct report *report, uint16_t site);

/* Keeps the latest probe, to @submit it if it turns out to be the program's end. */
void probe_hold(const struct report *report, uint16_t site, probe_sink *submit);

/* The program has created an object, and so has got past its probes. Safe under any lock. */
void probes_forget(void);
