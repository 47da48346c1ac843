#include "transport/keys.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"

static void assign_key(const struct key_table *table, struct memory_key *entry, uint32_t id)
{
	uint32_t tag = (uint32_t)hash_u64(table->salt + id) + table->ids.entries[id].uses;

	entry->key = (id + 1) << 8 | (tag & 0xff);
}

int keys_add(struct key_table *table, struct memory_key *entry)
{
	int id = idtable_add(&table->ids, entry);

	if (id < 0)
		return id;
	assign_key(table, entry, (uint32_t)id);
	return 0;
}

void keys_remove(struct key_table *table, const struct memory_key *entry)
{
	idtable_remove(&table->ids, key_index(entry->key) - 1);
}

void keys_renew(struct key_table *table, struct memory_key *entry)
{
	uint32_t id = key_index(entry->key) - 1;

	table->ids.entries[id].uses++;
	assign_key(table, entry, id);
}

/* Returns NULL, or what is wrong with the key. */
static inline const char *key_fault(const struct key_user *user, const struct memory_key *entry,
				    uint32_t key, uint32_t access)
{
	if (!entry || entry->key != key || !entry->valid)
		return "names no registered region or bound window";
	if (entry->pd != user->pd)
		return "belongs to another protection domain";
	if ((entry->access & access) != access)
		return "lacks the access flag for this operation";
	if (entry->is_window && !(access & REMOTE_ACCESS))
		return "is a window's, and so no local key";
	if (entry->qpn && entry->qpn != user->qpn)
		return "is a window's that was bound through another QP";
	return NULL;
}

const struct memory_key *key_check(const struct key_user *user, uint32_t key, uint64_t iova,
				   uint64_t length, uint32_t access)
{
	const struct memory_key *entry = keys_find(user->table, key);
	const char *fault = key_fault(user, entry, key, access);

	if (unlikely(fault))
		return log_fail(NULL, "qp 0x%x: %s 0x%x %s", user->qpn,
				access & REMOTE_ACCESS ? "rkey" : "lkey", key, fault);
	if (unlikely(!range_within(iova, length, entry->iova, entry->length)))
		return log_fail(NULL,
				"qp 0x%x: %" PRIu64 " bytes at 0x%" PRIx64 " are outside key 0x%x, "
				"which covers %" PRIu64 " bytes at 0x%" PRIx64,
				user->qpn, length, iova, key, entry->length, entry->iova);
	return entry;
}

static bool log_unmapped(const struct key_user *user, const struct ibv_sge *range)
{
	return log_fail(false, "qp 0x%x: %u bytes at 0x%" PRIx64 " of key 0x%x are not accessible",
			user->qpn, range->length, range->addr, range->lkey);
}

bool key_read(const struct key_user *user, const struct ibv_sge *range, uint32_t access, void *to)
{
	const struct memory_key *entry =
		key_check(user, range->lkey, range->addr, range->length, access);

	if (unlikely(!entry))
		return false;
	if (likely(entry->backing == BACKING_MAPPED))
		(user->table->copy_to_link ? user->table->copy_to_link : memcpy)(
			to, key_pointer(entry, range->addr), range->length);
	else if (entry->backing == BACKING_NONE)
		memset(to, 0, range->length);
	else if (!user->table->copy_safely(to, key_pointer(entry, range->addr), range->length))
		return log_unmapped(user, range);
	return true;
}

/* Programs spin on a final flag or counter, so an aligned one must also land in one piece. */
static inline size_t final_word_size(const uint8_t *to, size_t length)
{
	uintptr_t end = (uintptr_t)to + length;
	size_t size = sizeof(uint64_t);

	while (size > 1 && (length < size || end % size))
		size /= 2;
	return size;
}

#define STORE_RELEASE(type, to, from)                                           \
	do {                                                                    \
		type word;                                                      \
                                                                                \
		memcpy(&word, from, sizeof(word));                              \
		__atomic_store_n((type *)(void *)(to), word, __ATOMIC_RELEASE); \
	} while (0)

static inline void copy_in_order(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t body = length - final_word_size(to, length);

	if (body)
		memcpy(to, from, body);
	switch (length - body) {
	case sizeof(uint64_t):
		STORE_RELEASE(uint64_t, to + body, from + body);
		break;
	case sizeof(uint32_t):
		STORE_RELEASE(uint32_t, to + body, from + body);
		break;
	case sizeof(uint16_t):
		STORE_RELEASE(uint16_t, to + body, from + body);
		break;
	default:
		STORE_RELEASE(uint8_t, to + body, from + body);
	}
}

static bool copy_safely_in_order(const struct key_table *table, uint8_t *to, const uint8_t *from,
				 size_t length)
{
	size_t body = length - final_word_size(to, length);

	return (!body || table->copy_safely(to, from, body)) &&
	       table->copy_safely(to + body, from + body, length - body);
}

bool key_write(const struct key_user *user, const struct ibv_sge *range, uint32_t access,
	       const void *from)
{
	const struct memory_key *entry =
		key_check(user, range->lkey, range->addr, range->length, access);

	if (unlikely(!entry))
		return false;
	if (unlikely(!range->length || entry->backing == BACKING_NONE))
		return true;
	if (likely(entry->backing == BACKING_MAPPED))
		copy_in_order(key_pointer(entry, range->addr), from, range->length);
	else if (!copy_safely_in_order(user->table, key_pointer(entry, range->addr), from,
				       range->length))
		return log_unmapped(user, range);
	return true;
}

/* Steps *@sges to the entry that holds @offset, and returns at most @length bytes from there. */
static inline struct ibv_sge next_range(const struct ibv_sge **sges, uint32_t offset,
					uint32_t length)
{
	const struct ibv_sge *sge = *sges;

	for (; offset >= sge->length; sge++)
		offset -= sge->length;
	*sges = sge + 1;
	return (struct ibv_sge){ sge->addr + offset, min_u32(length, sge->length - offset),
				 sge->lkey };
}

bool sges_gather(const struct key_user *user, const struct ibv_sge *sges, uint32_t offset,
		 uint32_t length, void *to)
{
	for (uint32_t done = 0; done < length; offset = 0) {
		struct ibv_sge range = next_range(&sges, offset, length - done);

		if (!key_read(user, &range, 0, (uint8_t *)to + done))
			return false;
		done += range.length;
	}
	return true;
}

bool sges_scatter(const struct key_user *user, const struct ibv_sge *sges, uint32_t offset,
		  uint32_t length, const void *from)
{
	for (uint32_t done = 0; done < length; offset = 0) {
		struct ibv_sge range = next_range(&sges, offset, length - done);

		if (!key_write(user, &range, IBV_ACCESS_LOCAL_WRITE, (const uint8_t *)from + done))
			return false;
		done += range.length;
	}
	return true;
}
