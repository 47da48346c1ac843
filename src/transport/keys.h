/* Memory keys, and every access that the transport makes to the program's memory. */
#pragma once

#include <infiniband/verbs.h>

#include "base/idtable.h"
#include "base/try_copy.h"
#include "wire/opcode.h"

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/*
 * UCX makes its writes land by reading a word at address 0 with a key that the peer has made
 * through mlx5's own interface. Where it could make none, it reads with this one all the same.
 */
#define FLUSH_KEY 0xff
#define FLUSH_KEY_ADVICE \
	"; UCX reads with rkey 0xff for a fence, which only mlx5 adapters answer: set UCX_FENCE_MODE=weak"

enum backing {
	BACKING_MAPPED, /* All its pages are at its address, and allow its accesses. */
	BACKING_DISPLACED, /* The program has given some up, or protected them. */
	BACKING_WATCHED, /* A tool such as Valgrind must hear of every access. */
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
	enum backing backing : 8; /* Of a region. It changes only while all lanes are held. */
	uint64_t iova;
	uint64_t length;
	uint64_t address; /* Where `iova` was in this process when it was registered. */
	const struct memory_key *region; /* Of a bound window. */
};

/* A peer's atomic request. */
struct atomic {
	enum operation operation;
	const uint8_t *operands; /* As in its packet. */
	uint64_t *original; /* Gets what the word held. */
};

/* An access that a key has granted. */
struct memory_access {
	const struct memory_key *region;
	uint64_t address; /* In the terms of region->address. */
	size_t length; /* Not 0. */
	/* As the request has them. The QP's number is 0 if the checker is only looking. */
	uint32_t qpn;
	uint32_t key;
	uint32_t access;
	uint64_t iova;
};

/* For regions that are not plainly mapped. Each returns false if the memory is not there. */
struct memory_ops {
	bool (*read)(const struct memory_access *access, void *to);
	bool (*write)(const struct memory_access *access,
		      const void *from); /* The last word last. */
	bool (*apply)(const struct memory_access *access, const struct atomic *atomic);
};

struct key_device {
	const char *name;
	bool has_flush_key;
};

struct key_table {
	struct idtable ids;
	uint64_t salt; /* Keeps one process's keys from being valid in another by chance. */
	uint64_t secret; /* If not 0, it shuffles the indices, so that one key betrays no other. */
	const struct memory_ops *ops;
	/* The device that a protection domain is on. It may be NULL, and is slow. */
	struct key_device (*device_of)(const struct key_table *table, uint32_t pd);
	void (*before_write)(uint64_t address, size_t length); /* The checker's, or NULL. */
};

/* Who is using a key. */
struct key_user {
	const struct key_table *table;
	uint32_t pd;
	uint32_t qpn;
	/* If not NULL, key_read() copies with this. begin_packet() may choose it. */
	copy_function *copy_to_link;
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
	const struct memory_key *entry = keys_find(user->table, range->lkey);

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

/* The entry itself, or the region that a window is bound to. */
static inline const struct memory_key *key_region(const struct memory_key *entry)
{
	return entry->is_window ? entry->region : entry;
}

/* Where @iova was when it was registered. Only under BACKING_MAPPED is it sure to be there now. */
static inline uint64_t key_address(const struct memory_key *entry, uint64_t iova)
{
	return entry->address + (iova - entry->iova);
}

/* For a copy by the kernel: where @iova is, or NULL if the region is not in one piece there. */
static inline void *key_pointer(const struct memory_key *entry, uint64_t iova)
{
	enum backing backing = key_region(entry)->backing;

	return backing == BACKING_MAPPED || backing == BACKING_ON_DEMAND ?
		       u64_to_ptr(key_address(entry, iova)) :
		       NULL;
}

/* Programs spin on a final flag or counter, so an aligned one must land last and in one piece. */
size_t key_final_word_size(const void *to, size_t length);
copy_function key_copy_in_order;

/* Applies a `struct atomic` to a word. It has the form of a copy, for the sake of try_copy(). */
copy_function atomic_apply;

static inline bool atomic_try(void *word, const struct atomic *atomic)
{
	return try_copy(word, atomic, sizeof(uint64_t), atomic_apply);
}

/* The name of one of the flags in @access. */
const char *access_name(uint32_t access);

/* These check the key first. Each returns false, having logged why, if it fails. */
bool key_read(const struct key_user *user, const struct ibv_sge *range, uint32_t access, void *to);
/* The last byte lands last, for a program that spins on it. */
bool key_write(const struct key_user *user, const struct ibv_sge *range, uint32_t access,
	       const void *from);

/* For an aligned word at @iova, to which key_check() has found that @entry grants @access. */
bool key_apply(const struct key_user *user, const struct memory_key *entry, uint64_t iova,
	       uint32_t access, const struct atomic *atomic);

/* For the checker: reads bytes that @entry covers, and logs nothing. */
bool key_peek(const struct key_table *table, const struct memory_key *entry, uint64_t iova,
	      size_t length, void *to);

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

	if (unlikely(!length || (uint64_t)offset + length > sges->length))
		return NULL;
	entry = key_usual(user, sges, access);
	return likely(entry) ? u64_to_ptr(key_address(entry, sges->addr + offset)) : NULL;
}

/*
 * These move @length bytes at @offset in a list that is known to be long enough. After a fault the
 * general way meets it again, and says so.
 */

static inline bool sges_gather(const struct key_user *user, const struct ibv_sge *sges,
			       uint32_t offset, uint32_t length, void *to)
{
	const void *from = sges_usual(user, sges, offset, length, 0);
	copy_function *copy = user->copy_to_link ? user->copy_to_link : memcpy;

	return likely(from && try_copy(to, from, length, copy)) ||
	       sges_gather_any(user, sges, offset, length, to);
}

static inline bool sges_scatter(const struct key_user *user, const struct ibv_sge *sges,
				uint32_t offset, uint32_t length, const void *from)
{
	void *to = sges_usual(user, sges, offset, length, IBV_ACCESS_LOCAL_WRITE);

	return likely(to && !user->table->before_write &&
		      try_copy(to, from, length, key_copy_in_order)) ||
	       sges_scatter_any(user, sges, offset, length, from);
}
