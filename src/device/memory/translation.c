#include "device/memory/translation.h"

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
	if (access->qpn)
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

void memory_serve_keys(struct key_table *table, bool may_use_kernel_copy)
{
	static const struct memory_ops ops = { read_region, write_region, apply_atomic };

	memory_allow_kernel_copy(may_use_kernel_copy);
	table->ops = &ops;
	table->before_write = observer ? announce_write : NULL;
}
