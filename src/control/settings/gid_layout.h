/*
 * Which kind of GID an Ethernet port has at each index. A profile states that much; the addresses
 * are the host's own, so that many hosts can share the profile.
 */
#pragma once

#include <stddef.h>

#include "base/util.h"

/* The entries that can be in use. A table may be longer, and is empty from here on. */
#define MAX_GIDS 16
#define MAX_GID_TABLE 256

enum gid_kind {
	GID_EMPTY,
	GID_LINK_LOCAL,
	GID_IPV4,
	GID_IPV6,
};

struct gid_slot {
	enum gid_kind kind;
	bool is_v1;
};

/* What a port has whose profile states none: link-local and then its address, both RoCE v2. */
#define USUAL_GID_LAYOUT 0

struct gid_slot gid_layout_get(uint64_t layout, uint32_t index);
uint64_t gid_layout_set(uint64_t layout, uint32_t index, struct gid_slot slot);
/* One more than the last index in use. */
uint32_t gid_layout_length(uint64_t layout);

/* Whether an entry has the host's own address. */
bool gid_layout_has_address(uint64_t layout);

/* The text is "usual", or a word for each index: "local/v1 local/v2 - ipv4/v2 ipv6/v2". */
bool gid_layout_parse(const char *text, uint64_t *layout);
void gid_layout_format(uint64_t layout, char *text, size_t size);
