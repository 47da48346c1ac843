/* Verbena's own format for profiles. */
#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/append.h"
#include "cli/profiles/load.h"
#include "control/settings/settings.h"
#include "tools/common/text.h"

#define FORMAT_VERSION "1"
#define MAX_LINE_LENGTH 1000

struct reader {
	struct loaded_profile *loaded;
	char *rest;
	unsigned int line;
	bool has_version;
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

/* Stands in for fgets(), to count lines and to take every kind of line end. */
static char *read_line(char *buffer, int size, void *argument)
{
	struct reader *reader = argument;

	if (!reader->rest || reader->fault[0])
		return NULL;
	reader->line++;
	if (snprintf(buffer, (size_t)size, "%s\n", text_next_line(&reader->rest)) < size)
		return buffer;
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
	if (*reader->loaded->base)
		return fault(reader, "base is given twice");
	if (strcmp(name, DEFAULT_NAME) != 0 && !profile_find_built_in(name, path))
		return fault(reader,
			     "base is '%.100s', but takes a name that `verbena profiles` lists",
			     value);
	memcpy(reader->loaded->base, name, sizeof(name));
	return true;
}

static bool take_pair(struct reader *reader, const char *name, const char *value)
{
	struct loaded_profile *loaded = reader->loaded;
	const struct profile_key *key = profile_find_key(name);

	if (!strcasecmp(name, "version")) {
		reader->has_version = true;
		return !strcmp(value, FORMAT_VERSION) ||
		       fault(reader,
			     "the version is '%.20s', but this Verbena reads version " FORMAT_VERSION,
			     value);
	}
	if (!strcasecmp(name, "description")) {
		snprintf(loaded->description, sizeof(loaded->description), "%s", value);
		return true;
	}
	if (!strcasecmp(name, "base"))
		return take_base(reader, value);
	if (!key)
		return fault(reader, "'%.100s' is no key; `verbena profiles default` shows them",
			     name);
	if (loaded->is_given[key - profile_keys])
		return fault(reader, "%s is given twice", name);
	loaded->is_given[key - profile_keys] = true;
	if (!profile_parse(&loaded->stated, key, value) ||
	    (!key->is_text && profile_get(&loaded->stated, key) < key->least))
		return refuse_value(reader, key, value);
	return true;
}

/* Sections only group the keys for the reader's eye, and quotes around a value mean nothing. */
static int take(void *reader, const char *section, const char *name, const char *value)
{
	size_t length = strlen(value);
	char bare[MAX_LINE_LENGTH + 1];

	if (length < 2 || !strchr("\"'", value[0]) || value[length - 1] != value[0])
		return take_pair(reader, name, value);
	snprintf(bare, sizeof(bare), "%.*s", (int)length - 2, value + 1);
	return take_pair(reader, name, bare);
}

int ini_read_profile(struct loaded_profile *loaded, char *text)
{
	static char comment_prefixes[] = ";#";
	struct reader reader = { .loaded = loaded, .rest = text };
	int bad_line;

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
	if (!reader.has_version) {
		log_error("%.500s needs the line 'version = " FORMAT_VERSION "' under [profile]",
			  loaded->path);
		return -EINVAL;
	}
	return 0;
}
