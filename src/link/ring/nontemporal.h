/*
 * How a stream's payloads are written to a ring. Between cores that share a cache, ordinary
 * stores are twice as fast as stores that go straight to memory; between cores that do not, they
 * are four times as slow. The scheduler or a hypervisor changes which is the case at any moment, so
 * the producer times each lap of the ring, and tries the other way now and then.
 */
#pragma once

#include "base/util.h"

/* Less would not repay the fence that ends stream_copy(). */
#define STREAM_MIN_PAYLOAD 4096

/* All zeroes is a fresh one. */
struct stream {
	bool bypasses_cache;
	bool is_trial;
	uint8_t laps; /* Since the last change. */
	uint32_t length; /* In laps, since the cores were last seen to share a cache. */
	uint64_t lap_start_ns;
	uint64_t last_lap_ns;
	uint64_t lap_ns[2]; /* The latest estimate for each way, or 0. */
	uint64_t next_trial_ns;
};

/* To be called each time that the producer wraps. Less than a byte a nanosecond is no stream. */
void stream_end_lap(struct stream *stream, uint32_t bytes, uint64_t now_ns);

/* Like memcpy(), but past the cache where the processor can do that. */
void *stream_copy(void *to, const void *from, size_t length);
