/* Enforcing the profile. Each refusal says whether the profile is its cause. */
#pragma once

#include "control/settings/queue_sizes.h"
#include "device/objects/context.h"

struct qp;

#define CONTROLLED_QKEY 0x80000000U

/* An iWARP QP is connected by its CM alone, whose addresses have this in a field with no other use.
 */
#define IWARP_CM_DLID 0x4957

/* Programs such as perftest give their QP as many READs as the peer takes: 128, on Soft-RoCE. */
static inline uint32_t engine_max_rd_atomic(const struct engine *engine,
					    const struct profile *profile)
{
	return engine->links.udp && profile_is_default(profile) ?
		       128 :
		       (uint32_t)profile->max_qp_init_rd_atom;
}

/* `--fault lazy` takes these liberties too, since the specification grants them. */
static inline enum keeping device_keeping(const struct device *device)
{
	return device->is_lazy ? KEEPS_ALWAYS : (enum keeping)device->profile->keeps_completions;
}

/* The bits in which a region's lkey differs from its rkey, which is the key in the table. */
static inline uint32_t device_lkey_mask(const struct device *device)
{
	return device->profile->distinct_keys || device->is_lazy ? 0x80 : 0;
}

static inline const struct profile *profile_of(struct ibv_context *context)
{
	return device_of(context)->profile;
}

/* Returns -EINVAL if @value, which the program calls @name, is above the limit @key. */
int limit_check(struct ibv_context *context, const char *name, uint64_t value,
		enum profile_key_index key);

/* Logs @misfit, and returns -EINVAL. */
int limit_refuse(const struct profile *profile, const struct misfit *misfit);

/* Returns -ENOMEM if @count, the number of @things that exist, has reached the limit @key. */
int limit_check_room(const struct profile *profile, const char *things, uint32_t count,
		     enum profile_key_index key);

/* Returns -EOPNOTSUPP if @key is 0, which means that the device has no @feature. */
int feature_check(struct ibv_context *context, const char *feature, enum profile_key_index key);

/* A bit for each enum ibv_wr_opcode that the profile leaves out. */
uint32_t limit_missing_opcodes(const struct profile *profile);
/* The key that takes one of @opcodes away, or PROFILE_KEY_COUNT. */
enum profile_key_index limit_key_of_opcodes(const struct profile *profile, uint32_t opcodes);
/* As profile_blame(), for the refusal of any of these opcodes. */
struct profile_text limit_blame_opcodes(const struct profile *profile, uint32_t opcodes);

bool sges_have_empty(const struct ibv_sge *sges, uint32_t count);
/* Turns the program's lkeys into the table's keys. */
void limit_translate_lkeys(const struct device *device, struct ibv_sge *sges, uint32_t count);
