#include "control/settings/gid_layout.h"

#include <string.h>

#include "base/append.h"

#define SLOT_BITS 4
#define KIND_MASK 3U
#define V1_BIT 4U
#define USUAL_WORD "usual"

_Static_assert(MAX_GIDS <= 64 / SLOT_BITS, "a layout is one number");

static const char *const words[2 * V1_BIT] = {
	[GID_EMPTY] = "-",
	[GID_LINK_LOCAL] = "local/v2",
	[GID_IPV4] = "ipv4/v2",
	[GID_IPV6] = "ipv6/v2",
	[V1_BIT | GID_EMPTY] = "-",
	[V1_BIT | GID_LINK_LOCAL] = "local/v1",
	[V1_BIT | GID_IPV4] = "ipv4/v1",
	[V1_BIT | GID_IPV6] = "ipv6/v1",
};

static uint32_t code_at(uint64_t layout, uint32_t index)
{
	if (layout == USUAL_GID_LAYOUT)
		layout = GID_LINK_LOCAL | GID_IPV4 << SLOT_BITS;
	return index < MAX_GIDS ? layout >> index * SLOT_BITS & (V1_BIT | KIND_MASK) : GID_EMPTY;
}

struct gid_slot gid_layout_get(uint64_t layout, uint32_t index)
{
	uint32_t code = code_at(layout, index);

	return (struct gid_slot){ code & KIND_MASK, code & V1_BIT };
}

uint64_t gid_layout_set(uint64_t layout, uint32_t index, struct gid_slot slot)
{
	return layout | (uint64_t)(slot.kind | (slot.is_v1 ? V1_BIT : 0)) << index * SLOT_BITS;
}

uint32_t gid_layout_length(uint64_t layout)
{
	uint32_t length = MAX_GIDS;

	while (length && gid_layout_get(layout, length - 1).kind == GID_EMPTY)
		length--;
	return length;
}

bool gid_layout_has_address(uint64_t layout)
{
	for (uint32_t index = 0; index < MAX_GIDS; index++) {
		if (gid_layout_get(layout, index).kind == GID_IPV4)
			return true;
	}
	return false;
}

bool gid_layout_parse(const char *text, uint64_t *layout)
{
	const char *separators = " \t,";
	uint64_t result = 0;

	if (!strcasecmp(text, USUAL_WORD)) {
		*layout = USUAL_GID_LAYOUT;
		return true;
	}
	for (uint32_t index = 0; *(text += strspn(text, separators)); index++) {
		size_t length = strcspn(text, separators);
		uint64_t code = 0;

		while (code < ARRAY_SIZE(words) && (strlen(words[code]) != length ||
						    strncasecmp(text, words[code], length) != 0))
			code++;
		if (code == ARRAY_SIZE(words) || index == MAX_GIDS)
			return false;
		result |= code << index * SLOT_BITS;
		text += length;
	}
	if (result)
		*layout = result;
	return result;
}

void gid_layout_format(uint64_t layout, char *text, size_t size)
{
	*text = '\0';
	if (layout == USUAL_GID_LAYOUT) {
		append_text(text, size, USUAL_WORD);
		return;
	}
	for (uint32_t index = 0; index < gid_layout_length(layout); index++)
		append_text(text, size, "%s%s", index ? " " : "", words[code_at(layout, index)]);
}
