#include "wire/cm_ip.h"

#include <string.h>

#include "wire/mad.h"

#define FIELD(member, byte, width) MAD_FIELD(struct cm_ip_header, member, byte, 0, width)

/* Byte 0 is the header's own version, which is 0. */
static const struct mad_field header_fields[] = {
	FIELD(ip_version, 1, 4),
	FIELD(source_port, 2, 16),
	FIELD(source, 4, 128),
	FIELD(destination, 20, 128),
	MAD_END,
};

void cm_ip_header_encode(const struct cm_ip_header *header, uint8_t wire[CM_IP_HEADER_SIZE])
{
	struct cm_ip_header padded = *header;

	/* On the wire, only zeroes precede an IPv4 address. */
	if (header->ip_version == 4)
		padded.source.s6_addr32[2] = padded.destination.s6_addr32[2] = 0;
	memset(wire, 0, CM_IP_HEADER_SIZE);
	mad_pack(header_fields, &padded, wire);
}

bool cm_ip_header_decode(struct cm_ip_header *header, const uint8_t wire[CM_IP_HEADER_SIZE])
{
	*header = (struct cm_ip_header){ 0 };
	mad_unpack(header_fields, header, wire);
	if (header->ip_version == 4) {
		header->source = ipv4_mapped(header->source.s6_addr32[3]);
		header->destination = ipv4_mapped(header->destination.s6_addr32[3]);
	}
	return wire[0] == 0 && (header->ip_version == 4 || header->ip_version == 6);
}
