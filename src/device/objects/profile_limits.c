#include "device/objects/profile_limits.h"

#include "base/log.h"

static const struct {
	enum profile_key_index key;
	uint32_t opcodes;
} optional_opcodes[] = {
	{ KEY_atomics, 1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD },
	{ KEY_atomic_write, 1U << IBV_WR_ATOMIC_WRITE },
	{ KEY_send_with_imm, 1U << IBV_WR_SEND_WITH_IMM },
	{ KEY_invalidation, 1U << IBV_WR_LOCAL_INV | 1U << IBV_WR_SEND_WITH_INV },
	{ KEY_max_mw, 1U << IBV_WR_BIND_MW },
};

static uint64_t value_of(const struct profile *profile, enum profile_key_index key)
{
	return profile_get(profile, &profile_keys[key]);
}

int limit_refuse(const struct profile *profile, const struct misfit *misfit)
{
	return log_refusal(-EINVAL, RULE_DEVICE_LIMIT, "%s%s", misfit->text,
			   profile_blame(profile, misfit->key).bytes);
}

int limit_check(struct ibv_context *context, const char *name, uint64_t value,
		enum profile_key_index key)
{
	struct misfit misfit;

	return size_fits(profile_of(context), name, value, key, &misfit) ?
		       0 :
		       limit_refuse(profile_of(context), &misfit);
}

int limit_check_room(const struct profile *profile, const char *things, uint32_t count,
		     enum profile_key_index key)
{
	if (count < value_of(profile, key))
		return 0;
	return log_refusal(-ENOMEM, RULE_DEVICE_LIMIT,
			   "cannot create another %s: the device's limit is %u%s", things, count,
			   profile_blame(profile, key).bytes);
}

int feature_check(struct ibv_context *context, const char *feature, enum profile_key_index key)
{
	const struct profile *profile = profile_of(context);

	if (value_of(profile, key))
		return 0;
	return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "the device has no %s%s", feature,
			   profile_blame(profile, key).bytes);
}

uint32_t limit_missing_opcodes(const struct profile *profile)
{
	uint32_t missing = 0;

	for (size_t i = 0; i < ARRAY_SIZE(optional_opcodes); i++) {
		if (!value_of(profile, optional_opcodes[i].key))
			missing |= optional_opcodes[i].opcodes;
	}
	return missing;
}

enum profile_key_index limit_key_of_opcodes(const struct profile *profile, uint32_t opcodes)
{
	for (size_t i = 0; i < ARRAY_SIZE(optional_opcodes); i++) {
		if (optional_opcodes[i].opcodes & opcodes &&
		    !value_of(profile, optional_opcodes[i].key))
			return optional_opcodes[i].key;
	}
	return PROFILE_KEY_COUNT;
}

struct profile_text limit_blame_opcodes(const struct profile *profile, uint32_t opcodes)
{
	enum profile_key_index key = limit_key_of_opcodes(profile, opcodes);

	return key == PROFILE_KEY_COUNT ? (struct profile_text){ "" } : profile_blame(profile, key);
}

void limit_translate_lkeys(const struct device *device, struct ibv_sge *sges, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		sges[i].lkey ^= device_lkey_mask(device);
}

bool sges_have_empty(const struct ibv_sge *sges, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		if (!sges[i].length)
			return true;
	}
	return false;
}
