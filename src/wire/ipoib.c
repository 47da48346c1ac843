#include "wire/ipoib.h"

#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <string.h>

#include "base/bytes.h"
#include "wire/checksum.h"
#include "wire/cm_ip.h"
#include "wire/packet.h"
#include "wire/pkey.h"
#include "wire/roce.h"

enum {
	LINK_ADDRESS_SIZE = 20,
	ARP_PARTY_SIZE = LINK_ADDRESS_SIZE + 4,
	ARP_SENDER = 8,
	ARP_TARGET = ARP_SENDER + ARP_PARTY_SIZE,
	ARP_SIZE = ARP_TARGET + ARP_PARTY_SIZE,

	ICMP_HEADER_SIZE = 8,
	ND_OPTIONS = ICMP_HEADER_SIZE + 16,
	ND_LINK_OPTION_SIZE = 24, /* Its type, its length, two zeroes, the address (section 9.3). */
	ND_HOP_LIMIT = 255,
	ND_SOLICITED = 0x40,
	ND_OVERRIDE = 0x20,

	MLD2_REPORT = 143,
};

static struct in6_addr load_ipv4(const uint8_t *bytes)
{
	return ipv4_mapped(htonl(load_be32(bytes)));
}

static struct in6_addr load_ipv6(const uint8_t *bytes)
{
	struct in6_addr address;

	memcpy(&address, bytes, sizeof(address));
	return address;
}

bool ip_decode(struct ip_summary *out, const uint8_t *packet, size_t size)
{
	if (size >= IPV4_HEADER_SIZE && packet[0] >> 4 == 4) {
		*out = (struct ip_summary){ ETHERTYPE_IP, load_ipv4(packet + 12),
					    load_ipv4(packet + 16), packet[9],
					    (size_t)(packet[0] & 0xf) * 4 };
		return out->header_size >= IPV4_HEADER_SIZE && out->header_size <= size;
	}
	if (size < IPV6_HEADER_SIZE || packet[0] >> 4 != 6)
		return false;
	*out = (struct ip_summary){ ETHERTYPE_IPV6, load_ipv6(packet + 8), load_ipv6(packet + 24),
				    packet[6], IPV6_HEADER_SIZE };
	if (out->protocol == IPPROTO_HOPOPTS && size >= IPV6_HEADER_SIZE + 2) {
		out->protocol = packet[IPV6_HEADER_SIZE];
		out->header_size += 8 + (size_t)packet[IPV6_HEADER_SIZE + 1] * 8;
	}
	/* Mapped addresses never appear on a wire, and here would pass for IPv4's. */
	return out->header_size <= size && !IN6_IS_ADDR_V4MAPPED(&out->source) &&
	       !IN6_IS_ADDR_V4MAPPED(&out->destination);
}

/* Returns -1 if the packet is not ICMP of its own family. */
static int icmp_type(const struct ip_summary *ip, const uint8_t *packet, size_t size)
{
	bool is_icmp = ip->protocol == (ip->type == ETHERTYPE_IP ? IPPROTO_ICMP : IPPROTO_ICMPV6);

	return is_icmp && size > ip->header_size ? packet[ip->header_size] : -1;
}

bool ip_is_about_groups(const uint8_t *packet, size_t size)
{
	struct ip_summary ip;
	int type;

	if (!ip_decode(&ip, packet, size))
		return false;
	if (ip.type == ETHERTYPE_IP)
		return ip.protocol == IPPROTO_IGMP;
	type = icmp_type(&ip, packet, size);
	return type == MLD_LISTENER_REPORT || type == MLD_LISTENER_REDUCTION || type == MLD2_REPORT;
}

bool ip_is_multicast(const struct in6_addr *address)
{
	return gid_is_multicast(address->s6_addr);
}

bool ip_is_unspecified(const struct in6_addr *address)
{
	return IN6_IS_ADDR_UNSPECIFIED(address) ||
	       (IN6_IS_ADDR_V4MAPPED(address) && !address->s6_addr32[3]);
}

bool ip_same_subnet(const struct in6_addr *a, const struct in6_addr *b, unsigned int prefix)
{
	unsigned int bits = min_u32(prefix + (IN6_IS_ADDR_V4MAPPED(a) ? 96 : 0), 128);

	if (IN6_IS_ADDR_V4MAPPED(a) != IN6_IS_ADDR_V4MAPPED(b) || memcmp(a, b, bits / 8) != 0)
		return false;
	return !(bits % 8) || !((a->s6_addr[bits / 8] ^ b->s6_addr[bits / 8]) >> (8 - bits % 8));
}

const struct ipoib_prefix *ipoib_choose_prefix(const struct ipoib_prefix *prefixes, size_t count,
					       const struct in6_addr *peer)
{
	const struct ipoib_prefix *chosen = NULL;

	for (const struct ipoib_prefix *prefix = prefixes; prefix < prefixes + count; prefix++) {
		if (ip_same_subnet(&prefix->address, peer, prefix->length))
			return prefix;
		if (!chosen && ip_same_subnet(&prefix->address, peer, 0))
			chosen = prefix;
	}
	return chosen;
}

struct in6_addr ip_everyone(const struct in6_addr *address)
{
	return IN6_IS_ADDR_V4MAPPED(address) ?
		       ipv4_mapped(INADDR_BROADCAST) :
		       (struct in6_addr){ .s6_addr = { 0xff, 2, [15] = 1 } };
}

struct in6_addr ip_solicited_group(const struct in6_addr *address)
{
	struct in6_addr group = { .s6_addr = { 0xff, 2, [11] = 1, 0xff } };

	memcpy(group.s6_addr + 13, address->s6_addr + 13, 3);
	return IN6_IS_ADDR_V4MAPPED(address) ? ip_everyone(address) : group;
}

struct in6_addr ipoib_mgid(const struct in6_addr *group, uint16_t pkey)
{
	struct in6_addr mgid = { .s6_addr = { 0xff, 0x12, 0x60, 0x1b } };
	uint32_t ipv4 = load_be32(group->s6_addr + 12);

	store_be16(mgid.s6_addr + 4, pkey | PKEY_FULL_MEMBER);
	if (IN6_IS_ADDR_V4MAPPED(group)) {
		mgid.s6_addr[2] = 0x40;
		store_be32(mgid.s6_addr + 12, ipv4 == INADDR_BROADCAST ? ipv4 : ipv4 & 0x0fffffff);
	} else {
		memcpy(mgid.s6_addr + 6, group->s6_addr + 6, 10);
	}
	return mgid;
}

/* Over a message of @size bytes that follows the addresses of an IPv6 header at once. */
static uint16_t icmp6_checksum(const uint8_t *packet, size_t size)
{
	return internet_checksum((uint32_t)size + IPPROTO_ICMPV6, packet + 8, 32 + size);
}

/* Completes a packet whose ICMP message of @size bytes is in place, and returns its whole size. */
static size_t wrap_icmp6(uint8_t *packet, const struct in6_addr *source,
			 const struct in6_addr *destination, size_t size)
{
	store_be32(packet, 6U << 28);
	store_be16(packet + 4, (uint16_t)size);
	packet[6] = IPPROTO_ICMPV6;
	packet[7] = ND_HOP_LIMIT;
	memcpy(packet + 8, source, sizeof(*source));
	memcpy(packet + 24, destination, sizeof(*destination));
	store_be16(packet + IPV6_HEADER_SIZE + 2, icmp6_checksum(packet, size));
	return IPV6_HEADER_SIZE + size;
}

static size_t wrap_icmp(uint8_t *packet, const struct in6_addr *source,
			const struct in6_addr *destination, size_t size)
{
	packet[0] = 0x45;
	store_be16(packet + 2, (uint16_t)(IPV4_HEADER_SIZE + size));
	packet[8] = IPDEFTTL;
	packet[9] = IPPROTO_ICMP;
	memcpy(packet + 12, source->s6_addr + 12, 4);
	memcpy(packet + 16, destination->s6_addr + 12, 4);
	store_be16(packet + 10, internet_checksum(0, packet, IPV4_HEADER_SIZE));
	store_be16(packet + IPV4_HEADER_SIZE + 2,
		   internet_checksum(0, packet + IPV4_HEADER_SIZE, size));
	return IPV4_HEADER_SIZE + size;
}

/* Neither an error nor a later fragment gets an error. */
static bool deserves_error(const struct ip_summary *ip, const uint8_t *packet, size_t size)
{
	int type = icmp_type(ip, packet, size);

	if (ip->type == ETHERTYPE_IP)
		return !(load_be16(packet + 6) & IP_OFFMASK) && (type < 0 || type == ICMP_ECHO);
	return type < 0 || type == ICMP6_ECHO_REQUEST;
}

/* It comes from the missing address: Linux drops what arrives from one of its own. */
size_t ip_encode_unreachable(uint8_t out[UNREACHABLE_MAX_SIZE], const uint8_t *packet, size_t size)
{
	struct ip_summary ip;
	uint8_t *icmp;
	size_t quoted;
	bool is_ipv4;

	if (!ip_decode(&ip, packet, size) || !deserves_error(&ip, packet, size))
		return 0;
	is_ipv4 = ip.type == ETHERTYPE_IP;
	icmp = out + (is_ipv4 ? IPV4_HEADER_SIZE : IPV6_HEADER_SIZE);
	quoted = min_u64(size, UNREACHABLE_MAX_SIZE - IPV6_HEADER_SIZE - ICMP_HEADER_SIZE);
	memset(out, 0, IPV6_HEADER_SIZE + ICMP_HEADER_SIZE);
	icmp[0] = is_ipv4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH;
	icmp[1] = is_ipv4 ? ICMP_HOST_UNREACH : ICMP6_DST_UNREACH_ADDR;
	memcpy(icmp + ICMP_HEADER_SIZE, packet, quoted);
	return (is_ipv4 ? wrap_icmp : wrap_icmp6)(out, &ip.destination, &ip.source,
						  ICMP_HEADER_SIZE + quoted);
}

static void store_link(uint8_t *out, const struct ipoib_address *link)
{
	store_be32(out, link->qpn & QPN_MASK);
	memcpy(out + 4, &link->gid, sizeof(link->gid));
}

static struct ipoib_address load_link(const uint8_t *bytes)
{
	return (struct ipoib_address){ load_be32(bytes) & QPN_MASK, load_ipv6(bytes + 4) };
}

static size_t encode_arp(uint8_t *out, const struct solicitation *message)
{
	store_be16(out, ARPHRD_INFINIBAND);
	store_be16(out + 2, ETHERTYPE_IP);
	out[4] = LINK_ADDRESS_SIZE;
	out[5] = 4;
	store_be16(out + 6, message->is_answer ? ARPOP_REPLY : ARPOP_REQUEST);
	store_link(out + ARP_SENDER, &message->sender_link);
	memcpy(out + ARP_SENDER + LINK_ADDRESS_SIZE, message->sender.s6_addr + 12, 4);
	store_link(out + ARP_TARGET, &message->target_link);
	memcpy(out + ARP_TARGET + LINK_ADDRESS_SIZE, message->target.s6_addr + 12, 4);
	return ARP_SIZE;
}

static size_t encode_discovery(uint8_t *out, const struct solicitation *message)
{
	const struct in6_addr group = ip_solicited_group(&message->target);
	uint8_t *icmp = out + IPV6_HEADER_SIZE, *option = icmp + ND_OPTIONS;
	bool is_answer = message->is_answer;

	icmp[0] = is_answer ? ND_NEIGHBOR_ADVERT : ND_NEIGHBOR_SOLICIT;
	if (is_answer)
		icmp[4] = ND_OVERRIDE | (ip_is_multicast(&message->target) ? 0 : ND_SOLICITED);
	memcpy(icmp + ICMP_HEADER_SIZE, is_answer ? &message->sender : &message->target, 16);
	option[0] = is_answer ? ND_OPT_TARGET_LINKADDR : ND_OPT_SOURCE_LINKADDR;
	option[1] = ND_LINK_OPTION_SIZE / 8;
	store_link(option + 4, &message->sender_link);
	return wrap_icmp6(out, &message->sender, is_answer ? &message->target : &group,
			  ND_OPTIONS +
				  (ip_is_unspecified(&message->sender) ? 0 : ND_LINK_OPTION_SIZE));
}

size_t solicitation_encode(uint8_t out[SOLICITATION_MAX_SIZE], uint16_t *type,
			   const struct solicitation *message)
{
	memset(out, 0, SOLICITATION_MAX_SIZE);
	*type = IN6_IS_ADDR_V4MAPPED(&message->sender) ? ETHERTYPE_ARP : ETHERTYPE_IPV6;
	return (*type == ETHERTYPE_ARP ? encode_arp : encode_discovery)(out, message);
}

static bool decode_arp(struct solicitation *out, const uint8_t *packet, size_t size)
{
	if (size < ARP_SIZE || load_be16(packet) != ARPHRD_INFINIBAND ||
	    load_be16(packet + 2) != ETHERTYPE_IP || packet[4] != LINK_ADDRESS_SIZE ||
	    packet[5] != 4)
		return false;
	*out = (struct solicitation){
		.is_answer = load_be16(packet + 6) == ARPOP_REPLY,
		.sender = load_ipv4(packet + ARP_SENDER + LINK_ADDRESS_SIZE),
		.sender_link = load_link(packet + ARP_SENDER),
		.target = load_ipv4(packet + ARP_TARGET + LINK_ADDRESS_SIZE),
		.target_link = load_link(packet + ARP_TARGET),
	};
	return out->is_answer || load_be16(packet + 6) == ARPOP_REQUEST;
}

static bool decode_options(struct solicitation *out, const uint8_t *option, size_t left)
{
	uint8_t wanted = out->is_answer ? ND_OPT_TARGET_LINKADDR : ND_OPT_SOURCE_LINKADDR;

	for (size_t size; left; option += size, left -= size) {
		size = left < 2 ? 0 : (size_t)option[1] * 8;
		if (!size || size > left || (option[0] == wanted && size != ND_LINK_OPTION_SIZE))
			return false;
		if (option[0] == wanted)
			out->sender_link = load_link(option + 4);
	}
	return true;
}

/* With the checks of RFC 4861, section 7.1. */
static bool decode_discovery(struct solicitation *out, const struct ip_summary *ip,
			     const uint8_t *packet, size_t size)
{
	const uint8_t *icmp = packet + IPV6_HEADER_SIZE;
	size_t length = load_be16(packet + 4);
	struct in6_addr subject;

	if (ip->header_size != IPV6_HEADER_SIZE || length < ND_OPTIONS ||
	    length > size - IPV6_HEADER_SIZE || packet[7] != ND_HOP_LIMIT || icmp[1] ||
	    icmp6_checksum(packet, length))
		return false;
	subject = load_ipv6(icmp + ICMP_HEADER_SIZE);
	*out = (struct solicitation){ .is_answer = icmp[0] == ND_NEIGHBOR_ADVERT };
	out->sender = out->is_answer ? subject : ip->source;
	out->target = out->is_answer ? ip->destination : subject;
	return !IN6_IS_ADDR_MULTICAST(&subject) && !IN6_IS_ADDR_V4MAPPED(&subject) &&
	       decode_options(out, icmp + ND_OPTIONS, length - ND_OPTIONS);
}

enum solicitation_verdict solicitation_decode(struct solicitation *out, uint16_t type,
					      const uint8_t *packet, size_t size)
{
	struct ip_summary ip;
	bool is_valid;
	int kind;

	if (type == ETHERTYPE_ARP) {
		is_valid = decode_arp(out, packet, size);
	} else {
		if (!ip_decode(&ip, packet, size) || ip.type != type)
			return SOLICITATION_MALFORMED;
		kind = type == ETHERTYPE_IPV6 ? icmp_type(&ip, packet, size) : -1;
		if (kind != ND_NEIGHBOR_SOLICIT && kind != ND_NEIGHBOR_ADVERT)
			return SOLICITATION_NONE;
		is_valid = decode_discovery(out, &ip, packet, size);
	}
	return is_valid && !ip_is_multicast(&out->sender) ? SOLICITATION_VALID :
							    SOLICITATION_MALFORMED;
}
