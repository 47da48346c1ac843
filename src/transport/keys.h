/* Memory keys, and every access that the transport makes to the program's memory. */
#pragma once

#include <infiniband/verbs.h>

#include "base/idtable.h"

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

enum backing {
	BACKING_MAPPED, /* It was mapped when it was registered. */
	BACKING_ON_DEMAND, /* It may be unmapped at any moment, and that is no crash. */
	BACKING_NONE, /* Reads give zeroes, and writes vanish. */
};

/* What a region or a window grants. */
struct memory_key {
	uint32_t key;
	uint32_t pd;
	uint32_t access;
	uint32_t qpn; /* If not 0, the only QP that may use it. */
	bool valid;
	bool is_window;
	enum backing backing;
	uint64_t iova;
	uint64_t length;
	uint64_t address; /* Where `iova` is in this process. */
};

struct key_table {
	struct idtable ids;
	uint64_t salt; /* Keeps one process's keys from being valid in another by chance. */
	uint64_t secret; /* If not 0, it shuffles the indices, so that one key betrays no other. */
	/* For BACKING_ON_DEMAND. Each returns false instead of faulting. */
	bool (*read_safely)(void *to, const void *from, size_t length);
	bool (*write_safely)(void *to, const void *from, size_t length); /* The last word last. */
	bool (*is_writable)(void *address, size_t length);
};

/* Who is using a key. */
struct key_user {
	const struct key_table *table;
	uint32_t pd;
	uint32_t qpn;
	/* If not NULL, key_read() copies with this. begin_packet() may choose it. */
	void *(*copy_to_link)(void *to, const void *from, size_t length);
};

/* The same user, in another protection domain. */
static inline struct key_user key_user_in(struct key_user user, uint32_t pd)
{
	user.pd = pd;
	return user;
}

/* A key is an index, which is never 0, above an 8-bit tag. */
static inline uint32_t key_index(uint32_t key)
{
	return key >> 8;
}

uint32_t key_unshuffle(uint64_t secret, uint32_t index);

/* Counts from 1, and is small in a table that has few entries, whatever its @secret. */
static inline uint32_t key_slot(uint64_t secret, uint32_t key)
{
	return likely(!secret) ? key_index(key) : key_unshuffle(secret, key_index(key));
}

/* Sets entry->key, or returns -ENOMEM. */
int keys_add(struct key_table *table, struct memory_key *entry);
void keys_remove(struct key_table *table, const struct memory_key *entry);
/* Gives the entry a key that it has not had lately, with the same index. */
void keys_renew(struct key_table *table, struct memory_key *entry);

/* The entry with the index of @key, whatever its tag and state, or NULL. */
static inline struct memory_key *keys_find(const struct key_table *table, uint32_t key)
{
	return idtable_get(&table->ids, key_slot(table->secret, key) - 1);
}

/* The entry of a mapped region that plainly grants the access, as most do, or else NULL. */
static inline const struct memory_key *key_usual(const struct key_user *user,
						 const struct ibv_sge *range, uint32_t access)
{
	const struct memory_key *entry = idtable_get(&user->table->ids, key_index(range->lkey) - 1);

	if (likely(entry && entry->key == range->lkey && entry->valid && !entry->is_window &&
		   entry->backing == BACKING_MAPPED && entry->pd == user->pd &&
		   (entry->access & access) == access &&
		   range_within(range->addr, range->length, entry->iova, entry->length)))
		return entry;
	return NULL;
}

/* Returns NULL, and logs why, unless @key grants @access (0 is a local read) to the range. */
const struct memory_key *key_check(const struct key_user *user, uint32_t key, uint64_t iova,
				   uint64_t length, uint32_t access);

static inline void *key_pointer(const struct memory_key *entry, uint64_t iova)
{
	return u64_to_ptr(entry->address + (iova - entry->iova));
}

/* Programs spin on a final flag or counter, so an aligned one must land last and in one piece. */
size_t key_final_word_size(const void *to, size_t length);
void key_copy_in_order(void *to, const void *from, size_t length);

/* Logs that the memory behind a valid key has gone, and returns false. */
bool key_log_unmapped(const struct key_user *user, const struct ibv_sge *range);

/* The name of one of the flags in @access. */
const char *access_name(uint32_t access);

/* These check the key first. Each returns false, having logged why, if it fails. */
bool key_read(const struct key_user *user, const struct ibv_sge *range, uint32_t access, void *to);
/* The last byte lands last, for a program that spins on it. */
bool key_write(const struct key_user *user, const struct ibv_sge *range, uint32_t access,
	       const void *from);

/* For the two functions below. */
bool sges_gather_any(const struct key_user *user, const struct ibv_sge *sges, uint32_t offset,
		     uint32_t length, void *to);
bool sges_scatter_any(const struct key_user *user, const struct ibv_sge *sges, uint32_t offset,
		      uint32_t length, const void *from);

/* Where the bytes are, if they are all in the first entry and that is a usual one, or NULL. */
static inline void *sges_usual(const struct key_user *user, const struct ibv_sge *sges,
			       uint32_t offset, uint32_t length, uint32_t access)
{
	const struct memory_key *entry;

	if (unlikely(!length || !range_within(offset, length, 0, sges->length)))
		return NULL;
	entry = key_usual(user, sges, access);
	return likely(entry) ? key_pointer(entry, sges->addr + offset) : NULL;
}

/* These move @length bytes at @offset in a list that is known to be long enough. */

static inline bool sges_gather(const struct key_user *user, const struct ibv_sge *sges,
			       uint32_t offset, uint32_t length, void *to)
{
	const void *from = sges_usual(user, sges, offset, length, 0);

	if (unlikely(!from))
		return sges_gather_any(user, sges, offset, length, to);
	(user->copy_to_link ? user->copy_to_link : memcpy)(to, from, length);
	return true;
}

static inline bool sges_scatter(const struct key_user *user, const struct ibv_sge *sges,
				uint32_t offset, uint32_t length, const void *from)
{
	void *to = sges_usual(user, sges, offset, length, IBV_ACCESS_LOCAL_WRITE);

	if (unlikely(!to))
		return sges_scatter_any(user, sges, offset, length, from);
	key_copy_in_order(to, from, length);
	return true;
}
