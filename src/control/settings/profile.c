#include "control/settings/profile.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"
#include "base/number.h"
#include "base/random.h"
#include "control/settings/capacity.h"
#include "control/settings/identity.h"
#include "control/settings/settings.h"

#define PACKED_PREFIX "v1,"

_Static_assert(PROFILE_TEXT_SIZE == NAME_SIZE, "a text is a name");

/* Widths and speeds have the encodings of the PortInfo attribute. */
enum {
	WIDTH_4X = 2,
	SPEED_EDR = 32
};

/* clang-format off */
static const struct profile_choice answers[] = { { "no", false, 0 }, { "yes", true, 0 }, { 0 } };
static const struct profile_choice link_layers[] = {
	{ "InfiniBand", IBV_LINK_LAYER_INFINIBAND, 0 }, { "Ethernet", IBV_LINK_LAYER_ETHERNET, 0 },
	{ 0 },
};
static const struct profile_choice mtus[] = {
	{ "256", IBV_MTU_256, 0 }, { "512", IBV_MTU_512, 0 }, { "1024", IBV_MTU_1024, 0 },
	{ "2048", IBV_MTU_2048, 0 }, { "4096", IBV_MTU_4096, 0 }, { 0 },
};
static const struct profile_choice widths[] = {
	{ "1X", 1, 1 }, { "2X", 16, 2 }, { "4X", WIDTH_4X, 4 }, { "8X", 4, 8 }, { "12X", 8, 12 },
	{ 0 },
};
static const struct profile_choice speeds[] = {
	{ "SDR", 1, 25 }, { "DDR", 2, 50 }, { "QDR", 4, 100 }, { "FDR10", 8, 100 },
	{ "FDR", 16, 140 }, { "EDR", SPEED_EDR, 250 }, { "HDR", 64, 500 }, { "NDR", 128, 1000 },
	{ 0 },
};
static const struct profile_choice states[] = {
	{ "active", IBV_PORT_ACTIVE, 0 }, { "down", IBV_PORT_DOWN, 0 }, { 0 },
};
static const struct profile_choice numa_nodes[] = {
	{ "-1", NO_NUMA_NODE, 0 }, { "0", 0, 0 }, { "1", 1, 0 }, { "2", 2, 0 }, { "3", 3, 0 },
	{ "4", 4, 0 }, { "5", 5, 0 }, { "6", 6, 0 }, { "7", 7, 0 }, { 0 },
};
static const struct profile_choice transports[] = {
	{ "InfiniBand", IBV_TRANSPORT_IB, 0 }, { "iWARP", IBV_TRANSPORT_IWARP, 0 }, { 0 },
};
static const struct profile_choice roundings[] = {
	{ "none", ROUNDING_NONE, 0 }, { "blocks", ROUNDING_BLOCKS, 0 },
	{ "power-of-two", ROUNDING_POWER_OF_TWO, 0 }, { 0 },
};
static const struct profile_choice errors[] = {
	{ "EINVAL", EINVAL, 0 }, { "ENOMEM", ENOMEM, 0 }, { 0 },
};
static const struct profile_choice early_sends[] = {
	{ "EINVAL", EINVAL, 0 }, { "ENOMEM", ENOMEM, 0 }, { "ignored", 0, 0 }, { 0 },
};
static const struct profile_choice early_receives[] = {
	{ "EINVAL", EINVAL, 0 }, { "kept", 0, 0 }, { 0 },
};
static const struct profile_choice keepings[] = {
	{ "never", KEEPS_NEVER, 0 }, { "after-reset", KEEPS_AFTER_RESET, 0 },
	{ "always", KEEPS_ALWAYS, 0 }, { 0 },
};
/* clang-format on */

const struct profile default_profile = {
#define TEXT(key, usual) .key = { usual },
#define NUMBER(key, usual, ...) .key = (uint64_t)(usual),
#define CHOICE NUMBER
#include "control/settings/profile.def"
};

const struct profile_key profile_keys[PROFILE_KEY_COUNT] = {
#define KEY(key, ...) { #key, offsetof(struct profile, key), __VA_ARGS__ },
#define TEXT(key, usual) KEY(key, .is_text = true)
#define NUMBER(key, usual, low, high) KEY(key, .least = (low), .most = (uint64_t)(high))
#define CHOICE(key, usual, list) KEY(key, .choices = (list))
#include "control/settings/profile.def"
};

const struct profile_key *profile_find_key(const char *name)
{
	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++) {
		if (!strcasecmp(name, profile_keys[i].name))
			return &profile_keys[i];
	}
	return NULL;
}

const struct profile_choice *profile_find_choice(const struct profile_key *key, uint64_t value)
{
	for (const struct profile_choice *choice = key->choices; choice->name; choice++) {
		if (choice->value == value)
			return choice;
	}
	return NULL;
}

static const char *text_of(const struct profile *profile, const struct profile_key *key)
{
	return (const char *)profile + key->offset;
}

uint64_t profile_get(const struct profile *profile, const struct profile_key *key)
{
	uint64_t value;

	memcpy(&value, (const char *)profile + key->offset, sizeof(value));
	return value;
}

void profile_set(struct profile *profile, const struct profile_key *key, uint64_t value)
{
	memcpy((char *)profile + key->offset, &value, sizeof(value));
}

void profile_copy_value(struct profile *to, const struct profile *from,
			const struct profile_key *key)
{
	memcpy((char *)to + key->offset, (const char *)from + key->offset,
	       key->is_text ? PROFILE_TEXT_SIZE : sizeof(uint64_t));
}

bool profile_values_differ(const struct profile *a, const struct profile *b,
			   const struct profile_key *key)
{
	if (key->is_text)
		return strcmp(text_of(a, key), text_of(b, key)) != 0;
	return profile_get(a, key) != profile_get(b, key);
}

bool profile_parse(struct profile *profile, const struct profile_key *key, const char *text)
{
	uint64_t value;

	if (key->is_text) {
		if (!name_is_valid(text))
			return false;
		strncpy((char *)profile + key->offset, text, PROFILE_TEXT_SIZE - 1);
		return true;
	}
	if (key == &profile_keys[KEY_gids])
		return gid_layout_parse(text, &profile->gids);
	if (key->choices) {
		const struct profile_choice *choice = key->choices;

		while (choice->name && strcasecmp(text, choice->name) != 0)
			choice++;
		if (!choice->name)
			return false;
		value = choice->value;
	} else if (!parse_number(text, 0, UINT64_MAX, &value)) {
		return false;
	}
	profile_set(profile, key, value);
	return true;
}

struct profile_text profile_format(const struct profile *profile, const struct profile_key *key)
{
	uint64_t value = profile_get(profile, key);
	bool is_code = key == &profile_keys[KEY_vendor_id] ||
		       key == &profile_keys[KEY_pci_vendor] ||
		       (key >= &profile_keys[KEY_vendor_err_loc_len] &&
			key <= &profile_keys[KEY_vendor_err_rnr_retry_exc]);
	struct profile_text text;

	if (key == &profile_keys[KEY_gids])
		gid_layout_format(value, text.bytes, sizeof(text.bytes));
	else if (key->is_text || key->choices)
		snprintf(text.bytes, sizeof(text.bytes), "%s",
			 key->is_text ? text_of(profile, key) :
					profile_find_choice(key, value)->name);
	else
		snprintf(text.bytes, sizeof(text.bytes),
			 value > UINT32_MAX || (is_code && value) ? "0x%" PRIx64 : "%" PRIu64,
			 value);
	return text;
}

static bool has_default(const struct profile *profile, const struct profile_key *key)
{
	return !profile_values_differ(profile, &default_profile, key);
}

uint64_t profile_hash(const struct profile *profile)
{
	uint64_t hash = 0;

	for (const struct profile_key *key = profile_keys; key < profile_keys + PROFILE_KEY_COUNT;
	     key++)
		hash = hash_u64(hash + 1) ^ (key->is_text ? hash_string(text_of(profile, key)) :
							    profile_get(profile, key));
	return hash;
}

bool profile_is_default(const struct profile *profile)
{
	return !memcmp(profile, &default_profile, sizeof(*profile));
}

static bool value_is_valid(const struct profile *profile, const struct profile_key *key)
{
	uint64_t value = profile_get(profile, key);

	if (key->is_text)
		return name_is_valid(text_of(profile, key));
	if (key->choices)
		return profile_find_choice(key, value);
	return value >= key->least && value <= key->most;
}

static void lower(uint64_t *value, uint64_t most)
{
	*value = min_u64(*value, most);
}

static void fit_iwarp(struct profile *profile)
{
	profile->link_layer = IBV_LINK_LAYER_ETHERNET;
	profile->ud = profile->uc = profile->send_with_imm = false;
	lower(&profile->max_sge_rd, 1);
}

void profile_fit(struct profile *profile)
{
	if (profile->transport == IBV_TRANSPORT_IWARP)
		fit_iwarp(profile);
	lower(&profile->active_mtu, profile->max_mtu);
	lower(&profile->max_sge_rd, profile->max_sge);
	lower(&profile->max_inline_data_ud, profile->max_inline_data);
	/* mthca derives max_sge from the largest WQE, which its cards do not report. */
	profile->max_wqe_bytes =
		max_u64(profile->max_wqe_bytes,
			profile->wqe_header_send + profile->wqe_header_ud +
				min_u64(profile->max_sge, MAX_SGE) * sizeof(struct ibv_sge));
	if (!profile->max_srq)
		profile->max_srq_wr = profile->max_srq_sge = profile->srq_resize = 0;
	if (!profile->ud)
		profile->max_mcast_grp = profile->max_mcast_qp_attach = 0;
	if (profile->link_layer == IBV_LINK_LAYER_ETHERNET)
		profile->xrc = false;
	if (!profile->extended_cq)
		profile->timestamps = false;
	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++) {
		const struct profile_key *key = &profile_keys[i];

		if (!key->is_text && !key->choices)
			profile_set(profile, key, min_u64(profile_get(profile, key), key->most));
	}
}

bool profile_is_valid(const struct profile *profile)
{
	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++) {
		if (!value_is_valid(profile, &profile_keys[i]))
			return false;
	}
	return profile->active_mtu <= profile->max_mtu && profile->max_sge_rd <= profile->max_sge;
}

void profile_pack_changes(const struct profile *profile, const struct profile *base, char *packed,
			  size_t size)
{
	for (size_t i = KEY_name + 1; i < PROFILE_KEY_COUNT; i++) {
		const struct profile_key *key = &profile_keys[i];

		if (profile_values_differ(profile, base, key))
			append_text(packed, size, ",%s=%s", key->name,
				    profile_format(profile, key).bytes);
	}
}

void profile_pack(const struct profile *profile, char packed[PROFILE_PACKED_SIZE])
{
	snprintf(packed, PROFILE_PACKED_SIZE, PACKED_PREFIX "name=%s", profile->name);
	profile_pack_changes(profile, &default_profile, packed, PROFILE_PACKED_SIZE);
}

bool profile_is_packed(const char *text)
{
	return !strncmp(text, PACKED_PREFIX, strlen(PACKED_PREFIX));
}

static bool parse_changes(struct profile *profile, const char *changes)
{
	while (*changes == ',') {
		char pair[sizeof(struct profile_text)], *value = pair;
		size_t length = strcspn(++changes, ",;");
		const struct profile_key *key;

		if (length >= sizeof(pair))
			return false;
		*(char *)mempcpy(pair, changes, length) = '\0';
		key = profile_find_key(strsep(&value, "="));
		if (!key || !value || !profile_parse(profile, key, value))
			return false;
		changes += length;
	}
	return !*changes || *changes == ';';
}

bool profile_change(struct profile *profile, const char *changes)
{
	return parse_changes(profile, changes) && profile_is_valid(profile);
}

static bool parse_packed(struct profile *profile, const char *packed)
{
	*profile = default_profile;
	return profile_is_packed(packed) && parse_changes(profile, strchr(packed, ','));
}

bool profile_unpack(struct profile *profile, const char *packed)
{
	struct profile result;

	if (!parse_packed(&result, packed) || !profile_is_valid(&result))
		return false;
	*profile = result;
	return true;
}

bool profile_unpack_stated(struct profile *profile, const char *packed)
{
	if (!parse_packed(profile, packed))
		return false;
	profile_fit(profile);
	return true;
}

uint32_t profile_vendor_err(const struct profile *profile, unsigned int status)
{
	const uint64_t codes[] = {
		[IBV_WC_LOC_LEN_ERR] = profile->vendor_err_loc_len,
		[IBV_WC_LOC_QP_OP_ERR] = profile->vendor_err_loc_qp_op,
		[IBV_WC_LOC_PROT_ERR] = profile->vendor_err_loc_prot,
		[IBV_WC_WR_FLUSH_ERR] = profile->vendor_err_wr_flush,
		[IBV_WC_MW_BIND_ERR] = profile->vendor_err_mw_bind,
		[IBV_WC_REM_INV_REQ_ERR] = profile->vendor_err_rem_inv_req,
		[IBV_WC_REM_ACCESS_ERR] = profile->vendor_err_rem_access,
		[IBV_WC_REM_OP_ERR] = profile->vendor_err_rem_op,
		[IBV_WC_RETRY_EXC_ERR] = profile->vendor_err_retry_exc,
		[IBV_WC_RNR_RETRY_EXC_ERR] = profile->vendor_err_rnr_retry_exc,
	};

	return status < ARRAY_SIZE(codes) ? (uint32_t)codes[status] : 0;
}

struct profile_text profile_blame(const struct profile *profile, enum profile_key_index index)
{
	const struct profile_key *key = &profile_keys[index];
	struct profile_text text = { "" };

	if (!has_default(profile, key))
		snprintf(text.bytes, sizeof(text.bytes),
			 ", because profile %s has %s = %.20s (default: %.20s)", profile->name,
			 key->name, profile_format(profile, key).bytes,
			 profile_format(&default_profile, key).bytes);
	return text;
}

static const struct profile_choice *chosen(const struct profile *profile,
					   enum profile_key_index index)
{
	const struct profile_key *key = &profile_keys[index];

	return profile_find_choice(key, profile_get(profile, key));
}

uint32_t profile_rate(const struct profile *profile)
{
	return chosen(profile, KEY_active_width)->factor *
	       chosen(profile, KEY_active_speed)->factor;
}

struct profile_text profile_rate_text(const struct profile *profile)
{
	uint32_t rate = profile_rate(profile);
	struct profile_text text;

	snprintf(text.bytes, sizeof(text.bytes), "%u%s Gb/sec (%s %s)", rate / 10,
		 rate % 10 ? ".5" : "", chosen(profile, KEY_active_width)->name,
		 chosen(profile, KEY_active_speed)->name);
	return text;
}

bool name_is_valid(const char *name)
{
	size_t length = strnlen(name, NAME_SIZE);

	return length > 0 && length < NAME_SIZE && name[0] != '.' && name[0] != '-' &&
	       strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") ==
		       length;
}
