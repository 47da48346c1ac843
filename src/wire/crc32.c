/*
 * libdeflate does the work. Debian 12's multiplies only 128 bits at a time, which makes it the
 * largest cost of a RoCE stream. So where the processor can multiply 512, a long input is first
 * folded into 64 bytes that have the same CRC.
 */
#include "wire/crc32.h"

#include <libdeflate.h>

#if defined(__x86_64__) && __has_include(<sys/platform/x86.h>)
#include <immintrin.h>
#include <sys/platform/x86.h>

#define WIDE __attribute__((target("avx512f,vpclmulqdq")))
#define LANE ((size_t)64)
#define STRIDE (4 * LANE)

/*
 * Moves @sum forwards by d bits, and adds @next. Each 128 bits of @distance hold x^(d + 31) and
 * x^(d - 33), modulo the polynomial.
 */
WIDE static inline __m512i fold(__m512i sum, __m512i distance, __m512i next)
{
	return _mm512_clmulepi64_epi128(sum, distance, 0x00) ^
	       _mm512_clmulepi64_epi128(sum, distance, 0x11) ^ next;
}

WIDE static inline __m512i lane(const uint8_t *bytes, size_t index)
{
	return _mm512_loadu_si512(bytes + index * LANE);
}

/* @size is a multiple of STRIDE. */
WIDE static void fold_all(uint8_t out[LANE], uint32_t crc, const uint8_t *bytes, size_t size)
{
	const __m512i stride = _mm512_set4_epi64(0xe95c1271, 0xce3371cb, 0xe95c1271, 0xce3371cb);
	const __m512i step = _mm512_set4_epi64(0x1d9513d7, 0x8f352d95, 0x1d9513d7, 0x8f352d95);
	__m512i a = lane(bytes, 0) ^ _mm512_maskz_set1_epi32(1, (int)~crc);
	__m512i b = lane(bytes, 1), c = lane(bytes, 2), d = lane(bytes, 3);

	for (const uint8_t *at = bytes + STRIDE; at < bytes + size; at += STRIDE) {
		a = fold(a, stride, lane(at, 0));
		b = fold(b, stride, lane(at, 1));
		c = fold(c, stride, lane(at, 2));
		d = fold(d, stride, lane(at, 3));
	}
	_mm512_storeu_si512(out, fold(fold(fold(a, step, b), step, c), step, d));
}

uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size)
{
	_Alignas(LANE) uint8_t folded[LANE];
	size_t head = size % STRIDE;

	if (size < 2 * STRIDE || !CPU_FEATURE_ACTIVE(AVX512F) || !CPU_FEATURE_ACTIVE(VPCLMULQDQ))
		return libdeflate_crc32(crc, bytes, size);
	fold_all(folded, libdeflate_crc32(crc, bytes, head), bytes + head, size - head);
	return libdeflate_crc32(UINT32_MAX, folded, LANE);
}

#else

uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size)
{
	return libdeflate_crc32(crc, bytes, size);
}

#endif
