#include "device/memory/translation.h"

#include "base/memory_tool.h"
#include "device/memory/pin.h"
#include "device/memory/uaccess.h"

/* The bytes of an access that one extent has. */
struct segment {
	const struct extent *extent;
	void *memory;
	size_t offset; /* In the access. */
	size_t length;
};

static const struct mr *region_of(const struct memory_access *access)
{
	return container_of(access->region, struct mr, key);
}

static bool is_on_demand(const struct memory_access *access)
{
	return access->region->backing == BACKING_ON_DEMAND;
}

/* Steps from one segment, at first all zeroes, to the next. Returns false if its pages are lost. */
static bool next_segment(const struct memory_access *access, struct segment *segment)
{
	const struct extent *extent =
		segment->extent ? segment->extent : region_of(access)->extents;
	size_t offset = segment->offset + segment->length;
	uint64_t address = access->address + offset;

	while (extent_addresses(extent).end <= address)
		extent = extent->next;
	*segment = (struct segment){
		.extent = extent,
		.memory = u64_to_ptr(extent->pages.range.start + (address - extent->address)),
		.offset = offset,
		.length = min_u64(access->length - offset, extent_addresses(extent).end - address),
	};
	return extent->state != EXTENT_LOST;
}

static bool is_last(const struct memory_access *access, const struct segment *segment)
{
	return segment->offset + segment->length == access->length;
}

static bool has_succeeded(const struct memory_access *access)
{
	if (access->qpn && region_of(access)->displaced_count)
		OBSERVE(memory_access, &(struct memory_event){ .kind = MEMORY_DISPLACED_ACCESS,
							       .address = access->address,
							       .length = access->length,
							       .region = &region_of(access)->object,
							       .qpn = access->qpn,
							       .key = access->key,
							       .access = access->access,
							       .iova = access->iova });
	return true;
}

static bool read_region(const struct memory_access *access, void *to)
{
	if (is_on_demand(access))
		return memory_copy_safely(to, u64_to_ptr(access->address), access->length);
	for (struct segment segment = { 0 }; !is_last(access, &segment);) {
		uint8_t *out;

		if (!next_segment(access, &segment))
			return false;
		out = (uint8_t *)to + segment.offset;
		if (!(segment.extent->is_protected ?
			      memory_read_by_force(out, segment.memory, segment.length) :
			      try_copy(out, segment.memory, segment.length, memcpy)))
			return false;
	}
	return has_succeeded(access);
}

static bool write_region(const struct memory_access *access, const void *from)
{
	if (is_on_demand(access))
		return memory_write_safely(u64_to_ptr(access->address), from, access->length);
	for (struct segment segment = { 0 }; !is_last(access, &segment);) {
		const uint8_t *in;

		if (!next_segment(access, &segment))
			return false;
		in = (const uint8_t *)from + segment.offset;
		if (!(segment.extent->is_protected ?
			      memory_write_by_force(segment.memory, in, segment.length) :
			      try_copy(segment.memory, in, segment.length, key_copy_in_order)))
			return false;
	}
	return has_succeeded(access);
}

static bool apply_atomic(const struct memory_access *access, const struct atomic *atomic)
{
	struct segment segment = { 0 };

	if (is_on_demand(access))
		return memory_apply_safely(u64_to_ptr(access->address), atomic);
	return next_segment(access, &segment) &&
	       (segment.extent->is_protected ? memory_apply_by_force(segment.memory, atomic) :
					       atomic_try(segment.memory, atomic)) &&
	       has_succeeded(access);
}

static void announce_write(uint64_t address, size_t length)
{
	observer->memory_access(&(struct memory_event){
		.kind = MEMORY_WILL_BE_WRITTEN, .address = address, .length = length });
}

/* The checker only looks, and a peer may READ a freed record and then find it outdated. */
static bool needs_live_memory(const struct memory_access *access)
{
	return access->qpn && !(access->access & IBV_ACCESS_REMOTE_READ) && !is_on_demand(access) &&
	       !region_of(access)->displaced_count;
}

static void begin_watched(const struct memory_access *access, bool is_write)
{
	if (needs_live_memory(access))
		memory_tool_check(
			(struct range){ access->address, access->address + access->length },
			is_write);
	memory_tool_begin_dma();
}

/* What an adapter has copied is initialised, whatever the source was. */
static bool end_watched(bool has_copied, const void *to, size_t length)
{
	memory_tool_end_dma();
	if (has_copied)
		memory_tool_define(to, length);
	return has_copied;
}

static bool read_watched(const struct memory_access *access, void *to)
{
	begin_watched(access, false);
	return end_watched(read_region(access, to), to, access->length);
}

static bool write_watched(const struct memory_access *access, const void *from)
{
	begin_watched(access, true);
	/* Also beforehand, since a program that spins on the last word goes on at once. */
	memory_tool_define(u64_to_ptr(access->address), access->length);
	return end_watched(write_region(access, from), u64_to_ptr(access->address), access->length);
}

static bool apply_watched(const struct memory_access *access, const struct atomic *atomic)
{
	begin_watched(access, true);
	memory_tool_define(u64_to_ptr(access->address), access->length);
	return end_watched(apply_atomic(access, atomic), atomic->original, access->length);
}

void memory_serve_keys(struct key_table *table, bool may_use_kernel_copy)
{
	static const struct memory_ops ops = { read_region, write_region, apply_atomic };
	static const struct memory_ops watched_ops = { read_watched, write_watched, apply_watched };

	memory_allow_kernel_copy(may_use_kernel_copy);
	table->ops = memory_tool_is_present() ? &watched_ops : &ops;
	table->before_write = observer ? announce_write : NULL;
}
