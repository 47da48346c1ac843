/* Verbena's own format for profiles. */
#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"
#include "base/number.h"
#include "cli/profiles/load.h"
#include "control/settings/settings.h"
#include "tools/common/text.h"

/* In the first version, no section has a meaning. */
#define VERSION_WITH_DEVICES 2
#define MAX_LINE_LENGTH 1000

struct reader {
	struct loaded_node *node;
	struct loaded_profile common; /* What comes before the first [device]. */
	struct loaded_profile *loaded; /* That, or the device in hand. */
	struct loaded_port *port; /* NULL outside a [port]. */
	/* What has been given for `loaded` itself, and for each of its ports. */
	struct {
		bool keys[1 + MAX_DEVICE_PORTS][PROFILE_KEY_COUNT];
		bool base;
	} seen;
	char *rest;
	unsigned int line;
	uint64_t version;
	bool has_passed_device; /* Before the version was known. */
	char fault[LOG_LINE_MAX];
};

#define fault(reader, ...) (snprintf((reader)->fault, sizeof((reader)->fault), __VA_ARGS__), false)

bool ini_is_profile(const char *text)
{
	for (; *text; text += strcspn(text, "\r\n")) {
		text += strspn(text, " \t\r\n");
		if (!strncasecmp(text, "[profile]", strlen("[profile]")))
			return true;
	}
	return false;
}

static bool begin_device(struct reader *reader, const char *name)
{
	struct loaded_node *node = reader->node;

	if (node->count == MAX_DEVICES)
		return fault(reader, "a profile has at most %d devices", MAX_DEVICES);
	for (uint32_t i = 0; i < node->count; i++) {
		if (!strcmp(node->devices[i].stated.device, name))
			return fault(reader, "device %.100s is given twice", name);
	}
	reader->loaded = &node->devices[node->count++];
	*reader->loaded = reader->common;
	memset(&reader->seen, 0, sizeof(reader->seen));
	reader->loaded->is_given[KEY_device] = reader->seen.keys[0][KEY_device] = true;
	return profile_parse(&reader->loaded->stated, &profile_keys[KEY_device], name) ||
	       fault(reader, "a device's section is like [device mlx5_0], not [device %.100s]",
		     name);
}

static bool begin_port(struct reader *reader, const char *text)
{
	uint64_t number;

	if (!parse_number(text, 1, MAX_DEVICE_PORTS, &number))
		return fault(reader, "a port's section is [port 1] or [port 2], not [port %.100s]",
			     text);
	reader->port = &reader->loaded->ports[number - 1];
	if (number == 1)
		return true;
	if (reader->seen.keys[0][KEY_phys_port_cnt] &&
	    reader->loaded->stated.phys_port_cnt < number)
		return fault(reader, "[port 2] belongs to a device whose phys_port_cnt is 1");
	profile_give(reader->loaded, KEY_phys_port_cnt, number);
	return true;
}

/* The parser would not tell of a section that has no keys. */
static bool take_section(struct reader *reader, const char *line)
{
	char words[MAX_LINE_LENGTH + 1], *rest;
	const char *kind, *name;
	bool is_device;

	line += strspn(line, " \t");
	if (*line != '[')
		return true;
	snprintf(words, sizeof(words), "%.*s", (int)strcspn(line + 1, "]"), line + 1);
	kind = strtok_r(words, " \t", &rest);
	name = kind ? strtok_r(NULL, " \t\"'", &rest) : NULL;
	is_device = name && !strcasecmp(kind, "device");
	reader->port = NULL;
	reader->has_passed_device |= is_device && !reader->version;
	if (reader->version < VERSION_WITH_DEVICES || !name)
		return true;
	if (is_device)
		return begin_device(reader, name);
	return strcasecmp(kind, "port") != 0 || begin_port(reader, name);
}

/* Stands in for fgets(), to count lines and to take every kind of line end. */
static char *read_line(char *buffer, int size, void *argument)
{
	struct reader *reader = argument;

	if (!reader->rest || reader->fault[0])
		return NULL;
	reader->line++;
	if (snprintf(buffer, (size_t)size, "%s\n", text_next_line(&reader->rest)) < size)
		return take_section(reader, buffer) ? buffer : NULL;
	snprintf(reader->fault, sizeof(reader->fault), "the line is longer than %d bytes",
		 MAX_LINE_LENGTH);
	return NULL;
}

static bool refuse_value(struct reader *reader, const struct profile_key *key, const char *value)
{
	char accepted[LOG_LINE_MAX] = "";

	if (key->is_text)
		append_item(accepted, LOG_LINE_MAX,
			    "a name of 1 to 63 letters, digits, '.', '_' or '-'");
	else if (key == &profile_keys[KEY_gids])
		append_item(accepted, LOG_LINE_MAX,
			    "usual, or up to %d of local/v1, local/v2, ipv4/v1, ipv4/v2, ipv6/v1, "
			    "ipv6/v2 and -",
			    MAX_GIDS);
	else if (!key->choices)
		append_item(accepted, LOG_LINE_MAX, "a whole number from %" PRIu64 " up",
			    key->least);
	for (const struct profile_choice *choice = key->choices; choice && choice->name; choice++)
		append_item(accepted, LOG_LINE_MAX, "%s%s", choice == key->choices ? "one of " : "",
			    choice->name);
	return fault(reader, "%s is '%.100s', but takes %.200s", key->name, value, accepted);
}

static bool take_base(struct reader *reader, const char *value)
{
	char path[PATH_MAX], name[PROFILE_TEXT_SIZE] = "";

	for (size_t i = 0; value[i] && i < sizeof(name) - 1; i++)
		name[i] = (char)tolower((unsigned char)value[i]);
	if (reader->seen.base)
		return fault(reader, "base is given twice");
	reader->seen.base = true;
	if (strcmp(name, DEFAULT_NAME) != 0 && !profile_find_built_in(name, path))
		return fault(reader,
			     "base is '%.100s', but takes a name that `verbena profiles` lists",
			     value);
	memcpy(reader->loaded->base, name, sizeof(name));
	return true;
}

static bool take_version(struct reader *reader, const char *value)
{
	if (!parse_number(value, 1, VERSION_WITH_DEVICES, &reader->version))
		return fault(reader, "the version is '%.20s', but this Verbena reads 1 and 2",
			     value);
	return reader->version < VERSION_WITH_DEVICES || !reader->has_passed_device ||
	       fault(reader, "the version comes before the first [device]");
}

static bool take_key(struct reader *reader, const struct profile_key *key, const char *value)
{
	struct loaded_port *port = reader->port;
	struct loaded_profile *loaded = reader->loaded;
	struct profile *stated = port ? &port->stated : &loaded->stated;
	bool *seen = reader->seen.keys[port ? 1 + port - loaded->ports : 0];
	size_t index = (size_t)(key - profile_keys);

	if (port && !profile_key_is_of_port(key))
		return fault(reader, "%s is the whole device's, and goes before its [port]",
			     key->name);
	if (index == KEY_name && loaded != &reader->common)
		return fault(reader,
			     "name is the whole profile's, and goes before the first [device]");
	if (seen[index])
		return fault(reader, "%s is given twice", key->name);
	seen[index] = (port ? port->is_given : loaded->is_given)[index] = true;
	if (!profile_parse(stated, key, value) ||
	    (!key->is_text && profile_get(stated, key) < key->least))
		return refuse_value(reader, key, value);
	return true;
}

static bool take_pair(struct reader *reader, const char *name, const char *value)
{
	struct loaded_profile *loaded = reader->loaded;
	const struct profile_key *key = profile_find_key(name);

	if (!strcasecmp(name, "version"))
		return take_version(reader, value);
	if (!strcasecmp(name, "description")) {
		snprintf(loaded->description, sizeof(loaded->description), "%s", value);
		return true;
	}
	if (!strcasecmp(name, "base"))
		return take_base(reader, value);
	if (!key)
		return fault(reader, "'%.100s' is no key; `verbena profiles default` shows them",
			     name);
	return take_key(reader, key, value);
}

/* Quotes around a value mean nothing. */
static int take(void *reader, const char *section, const char *name, const char *value)
{
	size_t length = strlen(value);
	char bare[MAX_LINE_LENGTH + 1];

	if (length < 2 || !strchr("\"'", value[0]) || value[length - 1] != value[0])
		return take_pair(reader, name, value);
	snprintf(bare, sizeof(bare), "%.*s", (int)length - 2, value + 1);
	return take_pair(reader, name, bare);
}

int ini_read_profile(struct loaded_node *node, char *text)
{
	static char comment_prefixes[] = ";#";
	struct reader reader = { .node = node, .common = node->devices[0], .rest = text };
	const struct loaded_profile *loaded = &reader.common;
	int bad_line;

	reader.loaded = &reader.common;
	node->count = 0;
	ini_allow_multiline = false;
	ini_inline_comment_prefixes = comment_prefixes;
	ini_max_line = MAX_LINE_LENGTH + sizeof("\n");
	ini_stop_on_first_error = true;
	bad_line = ini_parse_stream(read_line, &reader, take, &reader);
	if (bad_line || reader.fault[0]) {
		log_error("%.400s:%u: %.500s", loaded->path, reader.line,
			  reader.fault[0] ? reader.fault : "a line is [SECTION] or KEY = VALUE");
		return -EINVAL;
	}
	if (!reader.version) {
		log_error("%.500s needs the line 'version = 1' under [profile]", loaded->path);
		return -EINVAL;
	}
	if (!node->count)
		node->devices[node->count++] = reader.common;
	return 0;
}
