#include <endian.h>
#include <pthread.h>
#include <string.h>

#include "wire/crc32.h"

/* Entry [n][b] is the remainder of the byte b, followed by n bytes of zeros. */
static uint32_t table[8][256];

static void fill_table(void)
{
	for (uint32_t byte = 0; byte < 256; byte++) {
		uint32_t remainder = byte;

		for (size_t zeros = 0; zeros < 8; zeros++) {
			for (int bit = 0; bit < 8; bit++)
				remainder = remainder >> 1 ^ (remainder & 1 ? CRC32_POLYNOMIAL : 0);
			table[zeros][byte] = remainder;
		}
	}
}

uint32_t crc32_by_table(uint32_t crc, const uint8_t *bytes, size_t size)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t remainder = ~crc;

	pthread_once(&once, fill_table);
	for (; size >= 8; bytes += 8, size -= 8) {
		uint32_t first;

		memcpy(&first, bytes, sizeof(first));
		first = le32toh(first) ^ remainder;
		remainder = table[3][bytes[4]] ^ table[2][bytes[5]] ^ table[1][bytes[6]] ^
			    table[0][bytes[7]] ^ table[7][first & 0xff] ^
			    table[6][first >> 8 & 0xff] ^ table[5][first >> 16 & 0xff] ^
			    table[4][first >> 24];
	}
	while (size--)
		remainder = remainder >> 8 ^ table[0][(remainder ^ *bytes++) & 0xff];
	return ~remainder;
}
