/*
 * Carry-less multiplication folds the input into 16 bytes that have the same remainder. Four sums
 * run side by side, each of 512 bits where the processor can multiply so many. A remainder is the
 * complement of a CRC.
 */
#include <immintrin.h>
#include <string.h>

#include "wire/crc32.h"

#define NARROW __attribute__((target("pclmul,sse4.1")))
#define WIDE __attribute__((target("pclmul,avx512f,vpclmulqdq")))
#define INLINE __attribute__((always_inline)) static inline

#define LANE ((size_t)16)
#define WIDE_LANE ((size_t)64)

/* To move a sum forwards by d bits: x^(d - 33) and x^(d + 31), modulo the polynomial. */
#define BY_128 0xccaa009e, 0xae689191
#define BY_256 0x81256527, 0xf1da05aa
#define BY_512 0x1d9513d7, 0x8f352d95
#define BY_1024 0x910eeec1, 0x33fff533
#define BY_2048 0xe95c1271, 0xce3371cb

NARROW INLINE __m128i fold(__m128i sum, long long high, long long low, __m128i next)
{
	const __m128i distance = _mm_set_epi64x(high, low);

	return _mm_clmulepi64_si128(sum, distance, 0x00) ^ next ^
	       _mm_clmulepi64_si128(sum, distance, 0x11);
}

WIDE INLINE __m512i fold_wide(__m512i sum, long long high, long long low, __m512i next)
{
	const __m512i distance = _mm512_set4_epi64(high, low, high, low);

	return _mm512_clmulepi64_epi128(sum, distance, 0x00) ^ next ^
	       _mm512_clmulepi64_epi128(sum, distance, 0x11);
}

NARROW INLINE __m128i take(const uint8_t *bytes, size_t offset)
{
	return _mm_loadu_si128((const void *)(bytes + offset));
}

WIDE INLINE __m512i take_wide(const uint8_t *bytes, size_t offset)
{
	return _mm512_loadu_si512(bytes + offset);
}

/* The remainder of the first 96 bits, by Barrett's method: with x^95 / P, and then P. */
NARROW INLINE uint32_t reduce(__m128i sum)
{
	const __m128i constants = _mm_set_epi64x(0x1db710641, (long long)0xb4e5b025f7011641);
	__m128i quotient = _mm_clmulepi64_si128(sum, constants, 0x00);

	return (uint32_t)_mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, constants, 0x10),
					   2);
}

/* Of 1 to 8 bytes. Zeros in front of them change nothing. */
NARROW INLINE uint32_t add_word(uint32_t remainder, uint64_t word, size_t size)
{
	uint32_t rest = size < 4 ? remainder >> 8 * size : 0;

	word = (word ^ remainder) << (64 - 8 * size);
	return rest ^ reduce(_mm_cvtsi64_si128((long long)word));
}

NARROW INLINE uint32_t add_short(uint32_t remainder, const uint8_t *bytes, size_t size)
{
	uint64_t word;

	if (size & 8) {
		memcpy(&word, bytes, sizeof(word));
		remainder = add_word(remainder, word, sizeof(word));
	}
	if (!(size & 7))
		return remainder;
	word = 0;
	for (size_t i = size; i > (size & 8); i--)
		word = word << 8 | bytes[i - 1];
	return add_word(remainder, word, size & 7);
}

/* Adds the last @count of the 16 bytes at @last, by moving the sum along. */
NARROW INLINE __m128i add_tail(__m128i sum, const uint8_t *last, size_t count)
{
	static const int8_t shifts[2 * LANE] = {
		-16, -15, -14, -13, -12, -11, -10, -9, -8, -7, -6, -5, -4, -3, -2, -1,
		0,   1,	  2,   3,   4,	 5,   6,   7,  8,  9,  10, 11, 12, 13, 14, 15,
	};
	__m128i left = _mm_loadu_si128((const void *)(shifts + count));
	__m128i right = left ^ _mm_set1_epi8(INT8_MIN);

	return fold(_mm_shuffle_epi8(sum, left), BY_128,
		    _mm_blendv_epi8(_mm_shuffle_epi8(sum, right), take(last, 0), right));
}

/* @sum stands for the bytes before @done. */
NARROW INLINE uint32_t finish(__m128i sum, const uint8_t *bytes, size_t done, size_t size)
{
	for (; done + LANE <= size; done += LANE)
		sum = fold(sum, BY_128, take(bytes, done));
	if (done < size)
		sum = add_tail(sum, bytes + size - LANE, size - done);
	return reduce(_mm_clmulepi64_si128(sum, _mm_set_epi64x(BY_128), 0x10) ^
		      _mm_srli_si128(sum, 8));
}

NARROW static uint32_t add(uint32_t remainder, const uint8_t *bytes, size_t size)
{
	size_t done = LANE;
	__m128i a;

	if (size < LANE)
		return add_short(remainder, bytes, size);
	a = take(bytes, 0) ^ _mm_cvtsi32_si128((int)remainder);
	if (size >= 4 * LANE) {
		__m128i b = take(bytes, LANE), c = take(bytes, 2 * LANE);
		__m128i d = take(bytes, 3 * LANE);

		for (done = 4 * LANE; done + 4 * LANE <= size; done += 4 * LANE) {
			a = fold(a, BY_512, take(bytes, done));
			b = fold(b, BY_512, take(bytes, done + LANE));
			c = fold(c, BY_512, take(bytes, done + 2 * LANE));
			d = fold(d, BY_512, take(bytes, done + 3 * LANE));
		}
		a = fold(fold(a, BY_256, c), BY_128, fold(b, BY_256, d));
	}
	return finish(a, bytes, done, size);
}

/* @size is at least four wide lanes. */
WIDE static uint32_t add_wide(uint32_t remainder, const uint8_t *bytes, size_t size)
{
	__m512i a = take_wide(bytes, 0) ^ _mm512_maskz_set1_epi32(1, (int)remainder);
	__m512i b = take_wide(bytes, WIDE_LANE), c = take_wide(bytes, 2 * WIDE_LANE);
	__m512i d = take_wide(bytes, 3 * WIDE_LANE);
	size_t done = 4 * WIDE_LANE;
	__m128i even, odd;

	for (; done + 4 * WIDE_LANE <= size; done += 4 * WIDE_LANE) {
		a = fold_wide(a, BY_2048, take_wide(bytes, done));
		b = fold_wide(b, BY_2048, take_wide(bytes, done + WIDE_LANE));
		c = fold_wide(c, BY_2048, take_wide(bytes, done + 2 * WIDE_LANE));
		d = fold_wide(d, BY_2048, take_wide(bytes, done + 3 * WIDE_LANE));
	}
	a = fold_wide(fold_wide(a, BY_1024, c), BY_512, fold_wide(b, BY_1024, d));
	for (; done + WIDE_LANE <= size; done += WIDE_LANE)
		a = fold_wide(a, BY_512, take_wide(bytes, done));
	even = fold(_mm512_castsi512_si128(a), BY_256, _mm512_extracti32x4_epi32(a, 2));
	odd = fold(_mm512_extracti32x4_epi32(a, 1), BY_256, _mm512_extracti32x4_epi32(a, 3));
	return finish(fold(even, BY_128, odd), bytes, done, size);
}

uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size)
{
	if (size >= 4 * WIDE_LANE && __builtin_cpu_supports("avx512f") &&
	    __builtin_cpu_supports("vpclmulqdq"))
		return ~add_wide(~crc, bytes, size);
	if (likely(__builtin_cpu_supports("pclmul") && __builtin_cpu_supports("sse4.1")))
		return ~add(~crc, bytes, size);
	return crc32_by_table(crc, bytes, size);
}
