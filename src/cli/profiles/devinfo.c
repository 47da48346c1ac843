/* The output of ibv_devinfo -v, of any age, with whatever has been pasted around it. */
#include <ctype.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"
#include "base/number.h"
#include "cli/profiles/load.h"
#include "control/settings/settings.h"
#include "tools/common/text.h"

/* Fewer could be a sentence that mentions a limit. */
#define FEWEST_FIELDS 3
#define BLANKS " \t"

struct port_section {
	struct profile profile;
	bool is_given[PROFILE_KEY_COUNT];
	bool is_active;
	uint64_t number;
};

struct dump {
	struct loaded_profile *loaded;
	unsigned int line, field_count, device_count, port_count;
	bool in_tag_matching; /* Which has a max_sge of its own. */
	bool has_flags;
	bool would_show_memory; /* Versions that know device memory are silent if there is none. */
	uint64_t flags, vendor;
	struct port_section port, chosen_port;
};

/* The keys that a dump can have. */
static const enum profile_key_index port_keys[] = {
	KEY_link_layer,	  KEY_max_mtu,	    KEY_active_mtu,
	KEY_active_width, KEY_active_speed, KEY_max_msg_sz,
};
static const enum profile_key_index device_keys[] = {
	KEY_device,
	KEY_board_id,
	KEY_fw_ver,
	KEY_vendor_part_id,
	KEY_hw_ver,
	KEY_max_qp,
	KEY_max_qp_wr,
	KEY_max_sge,
	KEY_max_sge_rd,
	KEY_max_qp_rd_atom,
	KEY_max_qp_init_rd_atom,
	KEY_num_comp_vectors,
	KEY_max_pkeys,
	KEY_max_cq,
	KEY_max_cqe,
	KEY_max_pd,
	KEY_max_mr,
	KEY_max_mr_size,
	KEY_max_mw,
	KEY_max_ah,
	KEY_max_srq,
	KEY_max_srq_wr,
	KEY_max_srq_sge,
	KEY_max_mcast_grp,
	KEY_max_mcast_qp_attach,
	KEY_max_dm_size,
	KEY_atomics,
	KEY_invalidation,
	KEY_xrc,
	KEY_odp,
	KEY_srq_resize,
	KEY_timestamps,
};

static bool is_word_character(char character)
{
	return isalnum((unsigned char)character) || character == '_';
}

/* Returns what follows @words in @line, whatever quotes or host names precede them, or NULL. */
static const char *after(const char *line, const char *words)
{
	for (const char *at = line; (at = strcasestr(at, words)); at++) {
		if ((at == line || !is_word_character(at[-1])) &&
		    !is_word_character(at[strlen(words)]))
			return at + strlen(words);
	}
	return NULL;
}

/* Returns the value of "@name: value", or NULL. */
static const char *field(const char *line, const char *name)
{
	const char *rest = after(line, name);

	if (!rest)
		return NULL;
	rest += strspn(rest, BLANKS "*`");
	return *rest == ':' ? rest + 1 + strspn(rest + 1, BLANKS "*`") : NULL;
}

static size_t word_length(const char *value)
{
	return strcspn(value, BLANKS "*`|");
}

/* A remark may follow the number, but not more digits: "131 000" is not 131. */
static bool number_in(const char *value, uint64_t *number)
{
	size_t length = strcspn(value, BLANKS "*`|)");
	char digits[32] = "";

	if (length >= sizeof(digits) ||
	    isdigit((unsigned char)value[length + (value[length] == ' ')]))
		return false;
	memcpy(digits, value, length);
	if (length > strlen("Bytes") && !strcmp(digits + length - strlen("Bytes"), "Bytes"))
		digits[length - strlen("Bytes")] = '\0';
	if (!parse_number(digits + (digits[0] == '-'), 0, UINT64_MAX, number))
		return false;
	/* Drivers say "no limit" with all ones, which is printed as an int. */
	if (digits[0] == '-')
		*number = UINT32_MAX;
	return true;
}

static int refuse(const struct dump *dump, const char *name, const char *value)
{
	log_error("%.500s:%u: %s is '%.100s', which ibv_devinfo does not print", dump->loaded->path,
		  dump->line, name, value);
	return -EINVAL;
}

/*
 * Enumerations come as "4X (2)". A value that is new, or that of a port with no link, is left out.
 */
static bool take_choice(struct profile *profile, const struct profile_key *key, const char *value)
{
	const char *bracket = strchr(value, '(');
	char word[PROFILE_TEXT_SIZE];
	uint64_t code;

	snprintf(word, sizeof(word), "%.*s", (int)word_length(value), value);
	if (profile_parse(profile, key, strcmp(word, "IB") ? word : "InfiniBand"))
		return true;
	if (!bracket || !number_in(bracket + 1, &code) || !profile_find_choice(key, code))
		return false;
	profile_set(profile, key, code);
	return true;
}

static int take_value(struct dump *dump, enum profile_key_index index, const char *value,
		      struct profile *profile, bool *is_given)
{
	const struct profile_key *key = &profile_keys[index];
	uint64_t number;

	dump->field_count++;
	if (is_given[index])
		return 0;
	if (key->is_text) {
		profile_make_name((char *)profile + key->offset, value, word_length(value));
		is_given[index] = word_length(value);
	} else if (key->choices) {
		is_given[index] = take_choice(profile, key, value);
	} else if (!number_in(value, &number)) {
		return refuse(dump, key->name, value);
	} else if (number >= key->least) { /* Drivers leave at 0 what they do not count. */
		profile_set(profile, key, number);
		is_given[index] = true;
	}
	return 0;
}

static void give(struct dump *dump, enum profile_key_index index, uint64_t value)
{
	profile_set(&dump->loaded->stated, &profile_keys[index], value);
	dump->loaded->is_given[index] = true;
}

/* The first active port is the one to be, or else the first. */
static void end_port(struct dump *dump)
{
	if (dump->port_count <= 1 || (dump->port.is_active && !dump->chosen_port.is_active))
		dump->chosen_port = dump->port;
}

static int take_port_line(struct dump *dump, const char *line)
{
	const char *value = field(line, "port");
	uint64_t number;

	if (value && number_in(value, &number)) {
		end_port(dump);
		dump->port = (struct port_section){ .number = number };
		dump->port_count++;
	}
	if (field(line, "state") && after(line, "PORT_ACTIVE"))
		dump->port.is_active = true;
	for (size_t i = 0; i < ARRAY_SIZE(port_keys); i++) {
		value = field(line, profile_keys[port_keys[i]].name);
		if (value)
			return take_value(dump, port_keys[i], value, &dump->port.profile,
					  dump->port.is_given);
	}
	return 0;
}

/* Old versions print no transport, and call a newer one than they know "invalid" or "unknown". */
static int take_transport(struct dump *dump, const char *value)
{
	int length = (int)strcspn(value, "(*`|");

	if (after(value, "InfiniBand") || after(value, "iWARP")) {
		give(dump, KEY_transport,
		     after(value, "iWARP") ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB);
		return 0;
	}
	while (length && value[length - 1] == ' ')
		length--;
	log_error("%.500s:%u: the transport is '%.*s'%s, but Verbena can be only an InfiniBand, "
		  "RoCE or iWARP adapter",
		  dump->loaded->path, dump->line, length < 40 ? length : 40, value,
		  after(value, "usNIC") ? "" : ", as that of Amazon's EFA");
	return -EINVAL;
}

static int take_features(struct dump *dump, const char *line)
{
	const char *value = field(line, "device_cap_flags");

	if (value && !(dump->has_flags = number_in(value, &dump->flags)))
		return refuse(dump, "device_cap_flags", value);
	if (field(line, "atomic_cap"))
		give(dump, KEY_atomics, !after(line, "ATOMIC_NONE"));
	if (field(line, "general_odp_caps") || after(line, "ODP_SUPPORT"))
		give(dump, KEY_odp, after(line, "ODP_SUPPORT") != NULL);
	if (field(line, "timestamp_mask") || after(line, "completion_timestamp_mask"))
		give(dump, KEY_timestamps, !after(line, "not supported"));
	value = field(line, "vendor_id");
	if (value && !number_in(value, &dump->vendor))
		return refuse(dump, "vendor_id", value);
	if (field(line, "max_rndv_hdr_size") || field(line, "max_num_tags"))
		dump->in_tag_matching = true;
	if (field(line, "num_comp_vectors"))
		dump->would_show_memory = true;
	value = field(line, "transport");
	/* A sentence may have the word too, but not the number after it. */
	return value && strchr(value, '(') ? take_transport(dump, value) : 0;
}

static const char *label_of(enum profile_key_index index)
{
	if (index == KEY_device)
		return "hca_id";
	return index == KEY_max_dm_size ? "device memory" : profile_keys[index].name;
}

static int take_line(struct dump *dump, const char *line)
{
	struct loaded_profile *loaded = dump->loaded;
	int error;

	/* A device whose first line was cut off still counts. */
	if (field(line, "hca_id") && (dump->device_count || dump->field_count >= FEWEST_FIELDS))
		dump->device_count = max_u32(dump->device_count, 1) + 1;
	else if (field(line, "hca_id"))
		dump->device_count = 1;
	if (dump->device_count > 1)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(device_keys); i++) {
		enum profile_key_index index = device_keys[i];
		const char *value = field(line, label_of(index));

		if (value && !profile_keys[index].choices &&
		    !(index == KEY_max_sge && dump->in_tag_matching))
			return take_value(dump, index, value, &loaded->stated, loaded->is_given);
	}
	error = take_features(dump, line);
	return error ? error : take_port_line(dump, line);
}

static bool part_is_efa(uint64_t part)
{
	return (part & ~UINT64_C(0xf)) == 0xefa0;
}

/* Programs that see one of HiSilicon's adapters call its vendor's library. */
static bool part_needs_its_driver(uint64_t part)
{
	return (part & ~UINT64_C(0xf)) == 0xa220;
}

static void draw_conclusions(struct dump *dump)
{
	struct loaded_profile *loaded = dump->loaded;
	struct profile *stated = &loaded->stated;
	const char *family = profile_family(dump->vendor, stated->vendor_part_id);

	snprintf(loaded->base, sizeof(loaded->base), "%s", family ? family : "");
	end_port(dump);
	for (size_t i = 0; i < ARRAY_SIZE(port_keys); i++) {
		if (dump->chosen_port.is_given[port_keys[i]])
			give(dump, port_keys[i],
			     profile_get(&dump->chosen_port.profile, &profile_keys[port_keys[i]]));
	}
	if (dump->has_flags) {
		give(dump, KEY_xrc, !!(dump->flags & IBV_DEVICE_XRC));
		give(dump, KEY_srq_resize, !!(dump->flags & IBV_DEVICE_SRQ_RESIZE));
		give(dump, KEY_invalidation, !!(dump->flags & IBV_DEVICE_MEM_MGT_EXTENSIONS));
	}
	/* mlx4 has windows, but does not count them. Older drivers leave max_sge_rd at 0. */
	if (dump->flags & IBV_DEVICE_MEM_WINDOW && !stated->max_mw)
		give(dump, KEY_max_mw, default_profile.max_mw);
	give(dump, KEY_memlock, true);
	give(dump, KEY_needs_privilege, true);
	if (!stated->max_sge_rd)
		give(dump, KEY_max_sge_rd, stated->max_sge);
	if (stated->max_srq && !stated->max_srq_sge)
		give(dump, KEY_max_srq_sge, stated->max_sge);
	if (!stated->max_srq)
		loaded->is_given[KEY_max_srq_wr] = loaded->is_given[KEY_max_srq_sge] = true;
	if (dump->would_show_memory && !loaded->is_given[KEY_max_dm_size])
		give(dump, KEY_max_dm_size, 0);
	if (part_needs_its_driver(stated->vendor_part_id)) {
		log_error(
			"note: %.500s has a vendor_part_id that needs its vendor's driver; using 0",
			loaded->path);
		stated->vendor_part_id = 0;
	}
}

static void list_lacking(const struct loaded_profile *loaded, const enum profile_key_index *keys,
			 size_t count, char lacking[LOG_LINE_MAX])
{
	for (size_t i = 0; i < count; i++) {
		if (!loaded->is_given[keys[i]])
			append_item(lacking, LOG_LINE_MAX, "%s", profile_keys[keys[i]].name);
	}
}

static void print_notes(const struct dump *dump)
{
	const struct loaded_profile *loaded = dump->loaded;
	char lacking[LOG_LINE_MAX] = "";

	if (dump->device_count > 1)
		log_error("note: %.500s has %u devices; using the first, %s", loaded->path,
			  dump->device_count, loaded->stated.device);
	if (dump->port_count > 1)
		log_error("note: %.500s has %u ports; port 1 here is like its port %u",
			  loaded->path, dump->port_count, (unsigned int)dump->chosen_port.number);
	if (!*loaded->base)
		log_error("note: %.500s shows an adapter of no family that Verbena knows, so its "
			  "inline limit and its driver's behaviour are the default's",
			  loaded->path);
	list_lacking(loaded, device_keys, ARRAY_SIZE(device_keys), lacking);
	list_lacking(loaded, port_keys, ARRAY_SIZE(port_keys), lacking);
	if (*lacking)
		log_error("note: %.200s%s lacks these, which are as in the profile %s: %.600s",
			  loaded->path,
			  loaded->is_given[KEY_max_qp] || loaded->is_given[KEY_max_sge] ?
				  "" :
				  " (made without -v?)",
			  *loaded->base ? loaded->base : DEFAULT_NAME, lacking);
}

/* A terminal's log has colours, such as those that grep puts around a match. */
static void remove_escapes(char *line)
{
	char *kept = line;

	for (const char *next = line; *next; next++) {
		if (next[0] != '\x1b' || next[1] != '[')
			*kept++ = *next;
		else if (!*(next += 2 + strspn(next + 2, "0123456789;?")))
			break;
	}
	*kept = '\0';
}

static void squeeze_blanks(char *line)
{
	char *kept = line;

	for (const char *next = line; *next;) {
		size_t blanks = strspn(next, BLANKS);

		*kept++ = (char)(blanks ? ' ' : *next);
		next += blanks ? blanks : 1;
	}
	*kept = '\0';
}

int devinfo_read_profile(struct loaded_profile *loaded, char *text)
{
	struct dump dump = { .loaded = loaded };

	for (char *rest = text; rest;) {
		char *line = text_next_line(&rest);

		dump.line++;
		remove_escapes(line);
		squeeze_blanks(line);
		if (take_line(&dump, line))
			return -EINVAL;
	}
	if (dump.field_count < FEWEST_FIELDS) {
		log_error(
			"%.500s is no profile: it has neither a [profile] section, nor the lines that ibv_devinfo -v prints for a device, such as 'max_qp: 1024'",
			loaded->path);
		return -EINVAL;
	}
	if (part_is_efa(loaded->stated.vendor_part_id)) {
		log_error("%.500s shows Amazon's EFA, whose transport is SRD, but Verbena can be "
			  "only an InfiniBand, RoCE or iWARP adapter",
			  loaded->path);
		return -EINVAL;
	}
	draw_conclusions(&dump);
	print_notes(&dump);
	snprintf(loaded->description, sizeof(loaded->description), "%s, as ibv_devinfo showed it",
		 loaded->stated.device);
	return 0;
}
