/*
 * The CRC instruction takes 8 bytes in every cycle, but gives its result only after two or three.
 * So a block is summed as four quarters side by side, which carry-less multiplication then joins. A
 * remainder is the complement of a CRC.
 */
#include <string.h>
#include <sys/auxv.h>

#include "wire/crc32.h"

#define INLINE __attribute__((always_inline)) static inline

typedef uint64_t vector __attribute__((vector_size(16)));

/* Compilers disagree on how to allow intrinsics in one function, but not on assembly. */
INLINE uint32_t add_word(uint32_t remainder, uint64_t word)
{
	__asm__(".arch_extension crc\n\tcrc32x %w0, %w0, %x1" : "+r"(remainder) : "r"(word));
	return remainder;
}

INLINE uint32_t add_byte(uint32_t remainder, uint32_t byte)
{
	__asm__(".arch_extension crc\n\tcrc32b %w0, %w0, %w1" : "+r"(remainder) : "r"(byte));
	return remainder;
}

INLINE vector multiply(uint32_t a, uint32_t b)
{
	vector product;

	__asm__(".arch_extension aes\n\tpmull %0.1q, %1.1d, %2.1d"
		: "=w"(product)
		: "w"((uint64_t)a), "w"((uint64_t)b));
	return product;
}

INLINE uint64_t take(const uint8_t *bytes, size_t offset)
{
	uint64_t word;

	memcpy(&word, bytes + offset, sizeof(word));
	return word;
}

struct block {
	size_t quarter;
	/* x^(d - 33) modulo the polynomial, for the d bits of three quarters, of two and of one. */
	uint32_t distances[3];
};

static const struct block long_block = { 256, { 0x1d6708a0, 0x0c30f51d, 0xe95c1271 } };
static const struct block short_block = { 64, { 0xf5e48c85, 0x910eeec1, 0x1d9513d7 } };

/* Takes as many blocks as there are from *@done on. */
INLINE uint32_t add_blocks(uint32_t a, const struct block *block, const uint8_t *bytes,
			   size_t *done, size_t size)
{
	const size_t quarter = block->quarter;

	for (; *done + 4 * quarter <= size; *done += 4 * quarter) {
		uint32_t b = 0, c = 0, d = 0;
		vector moved;

#pragma GCC unroll 8
		for (size_t i = 0; i < quarter; i += 8) {
			a = add_word(a, take(bytes, *done + i));
			b = add_word(b, take(bytes, *done + i + quarter));
			c = add_word(c, take(bytes, *done + i + 2 * quarter));
			d = add_word(d, take(bytes, *done + i + 3 * quarter));
		}
		moved = multiply(a, block->distances[0]) ^ multiply(b, block->distances[1]) ^
			multiply(c, block->distances[2]);
		a = add_word(0, moved[0]) ^ d;
	}
	return a;
}

uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size)
{
	unsigned long features = getauxval(AT_HWCAP);
	uint32_t remainder = ~crc;
	size_t done = 0;

	if (unlikely(!(features & HWCAP_CRC32)))
		return crc32_by_table(crc, bytes, size);
	if (features & HWCAP_PMULL) {
		remainder = add_blocks(remainder, &long_block, bytes, &done, size);
		remainder = add_blocks(remainder, &short_block, bytes, &done, size);
	}
	for (; done + 8 <= size; done += 8)
		remainder = add_word(remainder, take(bytes, done));
	for (; done < size; done++)
		remainder = add_byte(remainder, bytes[done]);
	return ~remainder;
}
