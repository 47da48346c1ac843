#include "transport/keys.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/bytes.h"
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

static struct key_device find_device(const struct key_table *table, uint32_t pd)
{
	return table->device_of ? table->device_of(table, pd) : (struct key_device){ "", false };
}

__attribute__((cold)) static void log_other_domain(const struct key_user *user,
						   const struct memory_key *entry, const char *kind)
{
	const char *own = find_device(user->table, user->pd).name;
	const char *other = find_device(user->table, entry->pd).name;

	if (own == other)
		log_key(RULE_MR_WRONG_PD, user, entry->key,
			"%s 0x%x belongs to another protection domain", kind, entry->key);
	else
		log_key(RULE_MR_WRONG_PD, user, entry->key,
			"%s 0x%x was registered on %s, but the QP is on %s", kind, entry->key,
			other, own);
}

__attribute__((cold)) static const struct memory_key *
check_flush_key(const struct key_user *user, uint64_t iova, uint64_t length)
{
	static const struct memory_key word = {
		.key = FLUSH_KEY, .valid = true, .backing = BACKING_NONE, .length = sizeof(uint64_t)
	};

	if (find_device(user->table, user->pd).has_flush_key &&
	    range_within(iova, length, word.iova, word.length))
		return &word;
	log_key(RULE_MR_STALE_RKEY, user, FLUSH_KEY, "rkey 0x%x names no registered region%s",
		FLUSH_KEY, iova ? "" : FLUSH_KEY_ADVICE);
	return NULL;
}

static inline bool key_allows(const struct key_user *user, const struct memory_key *entry,
			      uint32_t key, uint32_t access)
{
	const char *kind = access & REMOTE_ACCESS ? "rkey" : "lkey";

	if (unlikely(!entry || entry->key != key || !entry->valid))
		log_key(access & REMOTE_ACCESS ? RULE_MR_STALE_RKEY : RULE_MR_STALE_LKEY, user, key,
			"%s 0x%x names no registered region or bound window", kind, key);
	else if (unlikely(entry->pd != user->pd))
		log_other_domain(user, entry, kind);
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

	if (unlikely(!entry) && key == FLUSH_KEY && access == IBV_ACCESS_REMOTE_READ)
		return check_flush_key(user, iova, length);
	if (!key_allows(user, entry, key, access))
		return NULL;
	if (likely(range_within(iova, length, entry->iova, entry->length)))
		return entry;
	log_outside(user, entry, iova, length);
	return NULL;
}

static bool log_missing(const struct key_user *user, const struct memory_key *entry, uint64_t iova)
{
	log_key(RULE_MR_UNMAPPED, user, entry->key,
		"the memory at 0x%" PRIx64 " is registered as key 0x%x, but %s", iova, entry->key,
		key_region(entry)->backing == BACKING_ON_DEMAND ?
			"unmapped or protected" :
			"its pages went in a way that Verbena cannot follow");
	return false;
}

static struct memory_access describe(const struct key_user *user, const struct memory_key *entry,
				     uint64_t iova, size_t length, uint32_t access)
{
	return (struct memory_access){
		key_region(entry),
		key_address(entry, iova),
		length,
		user->qpn,
		entry->key,
		access,
		iova,
	};
}

static bool read_granted(const struct key_user *user, const struct memory_key *entry, uint64_t iova,
			 size_t length, uint32_t access, void *to)
{
	enum backing backing = key_region(entry)->backing;
	struct memory_access general;

	if (likely(backing == BACKING_MAPPED))
		return try_copy(to, u64_to_ptr(key_address(entry, iova)), length,
				user->copy_to_link ? user->copy_to_link : memcpy);
	if (backing == BACKING_NONE || !length) {
		memset(to, 0, length);
		return true;
	}
	general = describe(user, entry, iova, length, access);
	return user->table->ops->read(&general, to);
}

bool key_read(const struct key_user *user, const struct ibv_sge *range, uint32_t access, void *to)
{
	const struct memory_key *entry =
		key_check(user, range->lkey, range->addr, range->length, access);

	return likely(entry) &&
	       (likely(read_granted(user, entry, range->addr, range->length, access, to)) ||
		log_missing(user, entry, range->addr));
}

bool key_peek(const struct key_table *table, const struct memory_key *entry, uint64_t iova,
	      size_t length, void *to)
{
	return read_granted(&(struct key_user){ .table = table }, entry, iova, length, 0, to);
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

void *key_copy_in_order(void *target, const void *source, size_t length)
{
	uint8_t *to = target;
	const uint8_t *from = source;
	size_t body = length - final_word_size(to, length);

	if (unlikely(!length))
		return NULL;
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
	return NULL;
}

size_t key_final_word_size(const void *to, size_t length)
{
	return final_word_size(to, length);
}

static bool write_granted(const struct key_user *user, const struct memory_key *entry,
			  const struct ibv_sge *range, uint32_t access, const void *from)
{
	const struct memory_access general =
		describe(user, entry, range->addr, range->length, access);

	if (!range->length || general.region->backing == BACKING_NONE)
		return true;
	if (user->table->before_write)
		user->table->before_write(general.address, general.length);
	if (general.region->backing == BACKING_MAPPED)
		return try_copy(u64_to_ptr(general.address), from, general.length,
				key_copy_in_order);
	return user->table->ops->write(&general, from);
}

bool key_write(const struct key_user *user, const struct ibv_sge *range, uint32_t access,
	       const void *from)
{
	void *to = sges_usual(user, range, 0, range->length, access);
	const struct memory_key *entry;

	if (likely(to && !user->table->before_write &&
		   try_copy(to, from, range->length, key_copy_in_order)))
		return true;
	entry = key_check(user, range->lkey, range->addr, range->length, access);
	return entry && (write_granted(user, entry, range, access, from) ||
			 log_missing(user, entry, range->addr));
}

/* The processor's own atomics make this safe against every other process that maps the word. */
void *atomic_apply(void *target, const void *source, size_t length)
{
	const struct atomic *atomic = source;
	uint64_t *word = target, value = 0;

	if (atomic->operation == OP_FETCH_ADD) {
		value = __atomic_fetch_add(word, load_be64(atomic->operands), __ATOMIC_SEQ_CST);
	} else if (atomic->operation == OP_COMPARE_SWAP) {
		value = load_be64(atomic->operands + sizeof(value));
		__atomic_compare_exchange_n(word, &value, load_be64(atomic->operands), false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	} else {
		memcpy(&value, atomic->operands, sizeof(value));
		__atomic_store_n(word, value, __ATOMIC_RELEASE);
		value = 0;
	}
	*atomic->original = value;
	return NULL;
}

bool key_apply(const struct key_user *user, const struct memory_key *entry, uint64_t iova,
	       uint32_t access, const struct atomic *atomic)
{
	const struct memory_access general = describe(user, entry, iova, sizeof(uint64_t), access);

	if (unlikely(user->table->before_write))
		user->table->before_write(general.address, general.length);
	return (likely(general.region->backing == BACKING_MAPPED) ?
			atomic_try(u64_to_ptr(general.address), atomic) :
			user->table->ops->apply(&general, atomic)) ||
	       log_missing(user, entry, iova);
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
