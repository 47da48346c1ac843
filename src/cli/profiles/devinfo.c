/* The output of ibv_devinfo -v, of any age, with whatever has been pasted around it. */
#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"
#include "base/number.h"
#include "cli/profiles/observed.h"
#include "control/settings/settings.h"
#include "tools/common/text.h"

/* Fewer could be a sentence that mentions a limit. */
#define FEWEST_FIELDS 3
#define BLANKS " \t"

/* One device's part of the output. */
struct dump {
	struct loaded_profile *loaded;
	struct loaded_port *port; /* The one in hand. */
	struct loaded_port further_port; /* Takes the lines of a third. */
	unsigned int line, field_count;
	uint64_t last_port;
	bool in_tag_matching; /* Which has a max_sge of its own. */
	bool has_flags;
	bool would_show_memory; /* Versions that know device memory are silent if there is none. */
	uint64_t flags;
};

/* The keys that a dump can have. */
static const enum profile_key_index port_keys[] = {
	KEY_link_layer,	  KEY_max_mtu,	    KEY_active_mtu,
	KEY_active_width, KEY_active_speed, KEY_gid_tbl_len,
};
static const enum profile_key_index device_keys[] = {
	KEY_device,
	KEY_board_id,
	KEY_fw_ver,
	KEY_vendor_id,
	KEY_vendor_part_id,
	KEY_hw_ver,
	KEY_max_qp,
	KEY_max_qp_wr,
	KEY_max_sge,
	KEY_max_sge_rd,
	KEY_max_msg_sz,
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

/* As in "GID[  3]: ::ffff:192.0.2.1, RoCE v2". Old versions print no type. */
static void take_gid(struct dump *dump, const char *rest)
{
	char text[INET6_ADDRSTRLEN];
	struct in6_addr gid;
	unsigned long index;
	char *end;

	if (*rest != '[')
		return;
	index = strtoul(rest + 1, &end, 10);
	if (strncmp(end, "]:", 2) != 0)
		return;
	rest = end + 2 + strspn(end + 2, BLANKS "*`");
	snprintf(text, sizeof(text), "%.*s", (int)strcspn(rest, BLANKS ",*`|"), rest);
	if (inet_pton(AF_INET6, text, &gid) == 1)
		observe_gid(dump->port, index, &gid, after(rest, "v1"));
}

static void begin_port(struct dump *dump, uint64_t number)
{
	dump->last_port = max_u64(dump->last_port, number);
	dump->port = number - 1 < MAX_DEVICE_PORTS ? &dump->loaded->ports[number - 1] :
						     &dump->further_port;
}

static int take_port_line(struct dump *dump, const char *line)
{
	const char *value = field(line, "port");
	uint64_t number;

	if (value && number_in(value, &number))
		begin_port(dump, number);
	value = field(line, "phys_port_cnt");
	if (value && number_in(value, &number))
		dump->last_port = max_u64(dump->last_port, number);
	if (field(line, "state") && strcasestr(line, "PORT_"))
		port_give(dump->port, KEY_state,
			  after(line, "PORT_ACTIVE") ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	value = after(line, "GID");
	if (value)
		take_gid(dump, value);
	for (size_t i = 0; i < ARRAY_SIZE(port_keys); i++) {
		value = field(line, profile_keys[port_keys[i]].name);
		if (value)
			return take_value(dump, port_keys[i], value, &dump->port->stated,
					  dump->port->is_given);
	}
	return 0;
}

/* Old versions print no transport, and call a newer one than they know "invalid" or "unknown". */
static int take_transport(struct dump *dump, const char *value)
{
	int length = (int)strcspn(value, "(*`|");

	if (after(value, "InfiniBand") || after(value, "iWARP")) {
		profile_give(dump->loaded, KEY_transport,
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
		profile_give(dump->loaded, KEY_atomics, !after(line, "ATOMIC_NONE"));
	if (field(line, "general_odp_caps") || after(line, "ODP_SUPPORT"))
		profile_give(dump->loaded, KEY_odp, after(line, "ODP_SUPPORT") != NULL);
	if (field(line, "timestamp_mask") || after(line, "completion_timestamp_mask"))
		profile_give(dump->loaded, KEY_timestamps, !after(line, "not supported"));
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

static void print_notes(const struct dump *dump)
{
	const struct loaded_profile *loaded = dump->loaded;
	char lacking[LOG_LINE_MAX] = "";

	if (dump->last_port > MAX_DEVICE_PORTS)
		log_error("note: %.500s shows %s with more than %d ports; using the first two",
			  loaded->path, loaded->stated.device, MAX_DEVICE_PORTS);
	if (!*loaded->base)
		log_error(
			"note: %.500s shows %s, an adapter of no family that Verbena knows, so its "
			"inline limit and its driver's behaviour are the default's",
			loaded->path, loaded->stated.device);
	for (size_t i = 0; i < ARRAY_SIZE(device_keys); i++) {
		if (!loaded->is_given[device_keys[i]])
			append_item(lacking, LOG_LINE_MAX, "%s", profile_keys[device_keys[i]].name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(port_keys); i++) {
		if (!loaded->ports[0].is_given[port_keys[i]] &&
		    !loaded->ports[1].is_given[port_keys[i]])
			append_item(lacking, LOG_LINE_MAX, "%s", profile_keys[port_keys[i]].name);
	}
	if (*lacking)
		log_error(
			"note: %.200s%s lacks these for %s, which are as in the profile %s: %.500s",
			loaded->path,
			loaded->is_given[KEY_max_qp] || loaded->is_given[KEY_max_sge] ?
				"" :
				" (made without -v?)",
			loaded->stated.device, *loaded->base ? loaded->base : DEFAULT_NAME,
			lacking);
}

static bool has_device(const struct loaded_node *node, const char *name)
{
	for (uint32_t i = 0; i < node->count; i++) {
		if (!strcmp(node->devices[i].stated.device, name))
			return true;
	}
	return false;
}

/* The output of several machines names a device more than once. */
static int add_device(struct loaded_node *node, struct dump *dump)
{
	struct loaded_profile *loaded = dump->loaded;

	if (node->count == MAX_DEVICES || has_device(node, loaded->stated.device)) {
		log_error("note: %.500s has %s %s; leaving that out", loaded->path,
			  loaded->stated.device,
			  node->count == MAX_DEVICES ? "after 16 devices" : "once more");
		return 0;
	}
	profile_give(loaded, KEY_phys_port_cnt,
		     min_u64(max_u64(dump->last_port, 1), MAX_DEVICE_PORTS));
	if (dump->has_flags)
		observe_flags(loaded, dump->flags);
	if (dump->would_show_memory && !loaded->is_given[KEY_max_dm_size])
		profile_give(loaded, KEY_max_dm_size, 0);
	if (observe_end(loaded))
		return -EINVAL;
	print_notes(dump);
	snprintf(loaded->description, sizeof(loaded->description), "%s, as ibv_devinfo showed it",
		 loaded->stated.device);
	node->devices[node->count++] = *loaded;
	return 0;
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

/* A device whose first line was cut off still counts. */
static bool is_device(const struct dump *dump)
{
	return dump->field_count >= FEWEST_FIELDS;
}

int devinfo_read_profile(struct loaded_node *node, char *text)
{
	const struct loaded_profile blank = node->devices[0];
	struct loaded_profile loaded = blank;
	struct dump dump = { .loaded = &loaded, .port = loaded.ports };

	node->count = 0;
	for (char *rest = text; rest;) {
		char *line = text_next_line(&rest);

		dump.line++;
		remove_escapes(line);
		squeeze_blanks(line);
		if (field(line, "hca_id")) {
			if (is_device(&dump) && add_device(node, &dump))
				return -EINVAL;
			loaded = blank;
			dump = (struct dump){ .loaded = &loaded,
					      .port = loaded.ports,
					      .line = dump.line };
		}
		if (take_line(&dump, line))
			return -EINVAL;
	}
	if (is_device(&dump) && add_device(node, &dump))
		return -EINVAL;
	observe_node_end(node);
	if (node->count)
		return 0;
	log_error(
		"%.500s is no profile: it has neither a [profile] section, nor the lines that ibv_devinfo -v prints for a device, such as 'max_qp: 1024'",
		blank.path);
	return -EINVAL;
}
