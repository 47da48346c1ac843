#include "wire/pcapng.h"

#include <endian.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"

enum {
	BLOCK_INTERFACE = 1,
	BLOCK_ENHANCED_PACKET = 6,
	BLOCK_SECTION = 0x0a0d0d0a,
	BYTE_ORDER_MAGIC = 0x1a2b3c4d,

	OPTION_END = 0,
	OPTION_INTERFACE_NAME = 2,
	OPTION_APPLICATION = 4,
	OPTION_TIME_RESOLUTION = 9,

	LINKTYPE_RAW = 101,
	/*
	 * Wireshark does not know LINKTYPE_INFINIBAND. It wants an Extensible Record Format header.
	 */
	LINKTYPE_ERF = 197,
	ERF_HEADER_SIZE = 16,
	ERF_TYPE_INFINIBAND = 21,
	ERF_VARYING_LENGTH = 0x04,
};

/* Each put function returns the place after what it wrote. This one pads to 32 bits. */
static uint8_t *put(uint8_t *at, const void *bytes, size_t size)
{
	memcpy(at, bytes, size);
	memset(at + size, 0, -size % 4);
	return at + align_up(size, 4);
}

static uint8_t *put_word(uint8_t *at, uint32_t value)
{
	return put(at, &value, sizeof(value));
}

static uint8_t *put_halves(uint8_t *at, uint16_t first, uint16_t second)
{
	return put(at, (uint16_t[]){ first, second }, sizeof(uint32_t));
}

static uint8_t *put_option(uint8_t *at, uint16_t code, const void *value, size_t size)
{
	return put(put_halves(at, code, (uint16_t)size), value, size);
}

static uint8_t *begin_block(uint8_t *block, uint32_t type)
{
	return put_word(block, type) + sizeof(uint32_t);
}

/* A block's length stands both before its body and after. */
static uint8_t *end_block(uint8_t *block, uint8_t *at)
{
	uint32_t length = (uint32_t)(at - block) + sizeof(length);

	put_word(block + sizeof(uint32_t), length);
	return put_word(at, length);
}

static uint8_t *put_section(uint8_t *block)
{
	static const char application[] = "Verbena " VERBENA_VERSION;
	static const int64_t unknown_length = -1;
	uint8_t *at = begin_block(block, BLOCK_SECTION);

	at = put_word(at, BYTE_ORDER_MAGIC);
	at = put_halves(at, 1, 0); /* The format's version. */
	at = put(at, &unknown_length, sizeof(unknown_length));
	at = put_option(at, OPTION_APPLICATION, application, strlen(application));
	return end_block(block, put_halves(at, OPTION_END, 0));
}

static uint8_t *put_interface(uint8_t *block, uint16_t link_type, const char *name)
{
	static const uint8_t decimal_places = 9;
	uint8_t *at = begin_block(block, BLOCK_INTERFACE);

	at = put_halves(at, link_type, 0);
	at = put_word(at, 0); /* No frame is cut short. */
	at = put_option(at, OPTION_INTERFACE_NAME, name, strlen(name));
	at = put_option(at, OPTION_TIME_RESOLUTION, &decimal_places, sizeof(decimal_places));
	return end_block(block, put_halves(at, OPTION_END, 0));
}

size_t pcapng_encode_header(uint8_t out[PCAPNG_MAX_HEADER_SIZE])
{
	uint8_t *at = put_section(out);

	at = put_interface(at, LINKTYPE_ERF, "infiniband");
	at = put_interface(at, LINKTYPE_RAW, "roce");
	return (size_t)(at - out);
}

static uint8_t *put_erf_header(uint8_t *at, uint64_t time_ns, size_t size)
{
	uint64_t fixed_point =
		htole64(time_ns / NS_PER_S << 32 | (time_ns % NS_PER_S << 32) / NS_PER_S);

	memcpy(at, &fixed_point, sizeof(fixed_point));
	at[8] = ERF_TYPE_INFINIBAND;
	at[9] = ERF_VARYING_LENGTH;
	store_be16(at + 10, (uint16_t)(ERF_HEADER_SIZE + size));
	store_be16(at + 12, 0); /* The count of lost records. */
	store_be16(at + 14, (uint16_t)size);
	return at + ERF_HEADER_SIZE;
}

size_t pcapng_encode_frame(uint8_t *out, enum pcapng_interface interface, uint64_t time_ns,
			   const uint8_t *frame, size_t size)
{
	bool has_erf = interface == PCAPNG_INFINIBAND;
	uint32_t length = (uint32_t)size + (has_erf ? ERF_HEADER_SIZE : 0);
	const uint32_t fields[] = { interface, time_ns >> 32, (uint32_t)time_ns, length, length };
	uint8_t *at = put(begin_block(out, BLOCK_ENHANCED_PACKET), fields, sizeof(fields));

	if (has_erf)
		at = put_erf_header(at, time_ns, size);
	return (size_t)(end_block(out, put(at, frame, size)) - out);
}
