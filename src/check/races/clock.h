/*
 * Vector clocks, and this process's own. All its threads share that one, since what they tell one
 * another cannot be seen. A clock may claim too much, which hides a race, but never too little.
 *
 * No function here waits, so each is safe under any lock and in a signal handler.
 */
#pragma once

#include "control/shared/races.h"

void race_clock_join(struct race_clock *clock, const struct race_clock *other);
/* Whether the clock's owner may know what @process did at @time_ns. */
bool race_clock_covers(const struct race_clock *clock, uint32_t process, uint64_t time_ns);

void own_clock_start(uint32_t process);
struct race_clock own_clock_read(uint64_t now_ns);
void own_clock_join(const struct race_clock *other);
/* The process may know of everything that happened anywhere until @time_ns. */
void own_clock_join_all(uint64_t time_ns);
