/*
 * What --fault does to requests and completions: `lazy`, and `send=` and `recv=`. The injector
 * stands on both sides of each transport: it wraps the link below, and the ops above.
 */
#pragma once

struct engine;

/* Both are called without the lock, while no other thread uses the engine. */
int injector_start(struct engine *engine);
void injector_stop(struct engine *engine);

/* Called with the lock. The host's packet faults take the place of the same kinds in --fault. */
int injector_apply_packet_faults(struct engine *engine);
