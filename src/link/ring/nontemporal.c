#include "link/ring/nontemporal.h"

#include <string.h>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

/* Between trials passes this many times what a trial takes. */
#define TRIAL_SPACING 32

static void change_way(struct stream *stream)
{
	stream->bypasses_cache = !stream->bypasses_cache;
	stream->laps = 0;
}

/* When the program is the bottleneck, both ways tie, and the cache is kinder to its latency. */
static bool should_bypass(const struct stream *stream)
{
	return stream->lap_ns[true] && stream->lap_ns[true] * 5 < stream->lap_ns[false] * 4;
}

static bool cache_is_shared(const struct stream *stream)
{
	return stream->lap_ns[false] && stream->lap_ns[false] * 3 < stream->lap_ns[true] * 2;
}

void stream_end_lap(struct stream *stream, uint32_t bytes, uint64_t now_ns)
{
	uint64_t lap_ns = now_ns - stream->lap_start_ns;
	uint64_t previous_ns = stream->last_lap_ns;

	if (min_u64(lap_ns, previous_ns) > bytes)
		*stream = (struct stream){ 0 };
	stream->length = cache_is_shared(stream) ? 0 : stream->length + 1;
	stream->lap_start_ns = now_ns;
	stream->last_lap_ns = lap_ns;
	stream->laps += stream->laps < 2;
	if (stream->laps < 2)
		return;
	/* One lap may have met the other way's cache lines, or a preemption. */
	stream->lap_ns[stream->bypasses_cache] = min_u64(lap_ns, previous_ns);

	if (stream->is_trial)
		stream->next_trial_ns =
			now_ns + TRIAL_SPACING * stream->lap_ns[stream->bypasses_cache] * 2;
	stream->is_trial = !stream->is_trial && now_ns >= stream->next_trial_ns;
	if (stream->is_trial || should_bypass(stream) != stream->bypasses_cache)
		change_way(stream);
}

void *stream_copy(void *to, const void *from, size_t length)
{
	size_t done = 0;

#if defined(__SSE2__)
	done = min_u64(-(uintptr_t)to % CACHE_LINE, length);
	memcpy(to, from, done);
	for (; length - done >= CACHE_LINE; done += CACHE_LINE) {
		const __m128i *source = (const void *)((const char *)from + done);
		__m128i *line = (void *)((char *)to + done);

#pragma GCC unroll 4
		for (size_t i = 0; i < CACHE_LINE / sizeof(*line); i++)
			_mm_stream_si128(line + i, _mm_loadu_si128(source + i));
	}
	/* The release store that publishes the packet does not order such stores. */
	_mm_sfence();
#endif
	memcpy((char *)to + done, (const char *)from + done, length - done);
	return to;
}
