#include "transport/keys.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"

#define SHUFFLE_ROUNDS 4
#define HALF_BITS 12
#define HALF_MASK ((1U << HALF_BITS) - 1)

/* A Feistel network on 24 bits, which taking its rounds in the other order undoes. */
static uint32_t permute(uint64_t secret, uint32_t index, bool backwards)
{
	uint32_t left = index >> HALF_BITS, right = index & HALF_MASK;

	for (uint32_t i = 0; i < SHUFFLE_ROUNDS; i++) {
		uint32_t round = backwards ? SHUFFLE_ROUNDS - 1 - i : i;
		uint32_t mixed =
			left ^ (hash_u64(secret + (round << HALF_BITS | right)) & HALF_MASK);

		left = right;
		right = mixed;
	}
	return right << HALF_BITS | left;
}

/* 0 stays 0, and whatever would become 0 takes the place that this leaves free. */
static uint32_t shuffle(uint64_t secret, uint32_t index, bool backwards)
{
	uint32_t moved = index ? permute(secret, index, backwards) : 0;

	return moved || !index ? moved : permute(secret, 0, backwards);
}

uint32_t key_unshuffle(uint64_t secret, uint32_t index)
{
	return shuffle(secret, index, true);
}

static void assign_key(const struct key_table *table, struct memory_key *entry, uint32_t id)
{
	uint32_t tag = (uint32_t)hash_u64(table->salt + id) + table->ids.entries[id].uses;
	uint32_t index = table->secret ? shuffle(table->secret, id + 1, false) : id + 1;

	entry->key = index << 8 | (tag & 0xff);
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
	idtable_remove(&table->ids, key_slot(table->secret, entry->key) - 1);
}

void keys_renew(struct key_table *table, struct memory_key *entry)
{
	uint32_t id = key_slot(table->secret, entry->key) - 1;

	table->ids.entries[id].uses++;
	assign_key(table, entry, id);
}

#define log_key(broken, user, key, ...) \
	log_breach((struct breach){ broken, (user)->qpn, key }, __VA_ARGS__)

const char *access_name(uint32_t access)
{
	if (access & IBV_ACCESS_REMOTE_WRITE)
		return "IBV_ACCESS_REMOTE_WRITE";
	if (access & IBV_ACCESS_REMOTE_READ)
		return "IBV_ACCESS_REMOTE_READ";
	if (access & IBV_ACCESS_REMOTE_ATOMIC)
		return "IBV_ACCESS_REMOTE_ATOMIC";
	return access & IBV_ACCESS_MW_BIND ? "IBV_ACCESS_MW_BIND" : "IBV_ACCESS_LOCAL_WRITE";
}

static inline bool key_allows(const struct key_user *user, const struct memory_key *entry,
			      uint32_t key, uint32_t access)
{
	const char *kind = access & REMOTE_ACCESS ? "rkey" : "lkey";

	if (unlikely(!entry || entry->key != key || !entry->valid))
		log_key(access & REMOTE_ACCESS ? RULE_MR_STALE_RKEY : RULE_MR_STALE_LKEY, user, key,
			"%s 0x%x names no registered region or bound window", kind, key);
	else if (unlikely(entry->pd != user->pd))
		log_key(RULE_MR_WRONG_PD, user, key, "%s 0x%x belongs to another protection domain",
			kind, key);
	else if (unlikely(entry->is_window && !(access & REMOTE_ACCESS)))
		log_key(RULE_MR_ACCESS, user, key, "lkey 0x%x is a window's, and so no local key",
			key);
	else if (unlikely((entry->access & access) != access))
		log_key(RULE_MR_ACCESS, user, key, "%s 0x%x lacks %s", kind, key,
			access_name(access & ~entry->access));
	else if (unlikely(entry->qpn && entry->qpn != user->qpn))
		log_key(RULE_MR_ACCESS, user, key, "rkey 0x%x is of a window bound through qp 0x%x",
			key, entry->qpn);
	else
		return true;
	return false;
}

static void log_outside(const struct key_user *user, const struct memory_key *entry, uint64_t iova,
			uint64_t length)
{
	bool is_early = iova < entry->iova;
	uint64_t excess =
		is_early ? entry->iova - iova : iova - entry->iova + length - entry->length;

	log_key(RULE_MR_BOUNDS, user, entry->key,
		"the region %s %" PRIu64 " byte%s %s this access does: key 0x%x covers %" PRIu64
		" bytes at 0x%" PRIx64 ", not %" PRIu64 " at 0x%" PRIx64,
		is_early ? "starts" : "ends", excess, excess == 1 ? "" : "s",
		is_early ? "after" : "before", entry->key, entry->length, entry->iova, length,
		iova);
}

const struct memory_key *key_check(const struct key_user *user, uint32_t key, uint64_t iova,
				   uint64_t length, uint32_t access)
{
	const struct memory_key *entry = keys_find(user->table, key);

	if (!key_allows(user, entry, key, access))
		return NULL;
	if (likely(range_within(iova, length, entry->iova, entry->length)))
		return entry;
	log_outside(user, entry, iova, length);
	return NULL;
}

bool key_log_unmapped(const struct key_user *user, const struct ibv_sge *range)
{
	log_key(RULE_MR_UNMAPPED, user, range->lkey,
		"the memory at 0x%" PRIx64 " is registered as key 0x%x, but unmapped or protected",
		range->addr, range->lkey);
	return false;
}

bool key_read(const struct key_user *user, const struct ibv_sge *range, uint32_t access, void *to)
{
	const struct memory_key *entry =
		key_check(user, range->lkey, range->addr, range->length, access);

	if (unlikely(!entry))
		return false;
	if (likely(entry->backing == BACKING_MAPPED))
		(user->copy_to_link ? user->copy_to_link :
				      memcpy)(to, key_pointer(entry, range->addr), range->length);
	else if (entry->backing == BACKING_NONE)
		memset(to, 0, range->length);
	else if (!user->table->read_safely(to, key_pointer(entry, range->addr), range->length))
		return key_log_unmapped(user, range);
	return true;
}

static inline size_t final_word_size(const uint8_t *to, size_t length)
{
	uintptr_t end = (uintptr_t)to + length;
	size_t size = sizeof(uint64_t);

	while (size > 1 && (length < size || end & (size - 1)))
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

size_t key_final_word_size(const void *to, size_t length)
{
	return final_word_size(to, length);
}

void key_copy_in_order(void *to, const void *from, size_t length)
{
	copy_in_order(to, from, length);
}

bool key_write(const struct key_user *user, const struct ibv_sge *range, uint32_t access,
	       const void *from)
{
	const struct memory_key *entry = key_usual(user, range, access);

	if (unlikely(!entry))
		entry = key_check(user, range->lkey, range->addr, range->length, access);
	if (unlikely(!entry))
		return false;
	if (unlikely(!range->length || entry->backing == BACKING_NONE))
		return true;
	if (likely(entry->backing == BACKING_MAPPED))
		copy_in_order(key_pointer(entry, range->addr), from, range->length);
	else if (!user->table->write_safely(key_pointer(entry, range->addr), from, range->length))
		return key_log_unmapped(user, range);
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

bool sges_gather_any(const struct key_user *user, const struct ibv_sge *sges, uint32_t offset,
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

bool sges_scatter_any(const struct key_user *user, const struct ibv_sge *sges, uint32_t offset,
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
