#include "cli/profiles/load.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/append.h"
#include "cli/run/launch.h"
#include "control/client/spawn.h"
#include "tools/common/text.h"

#define MAX_FILE_SIZE (1 << 20)
#define MAX_BASES 8

static int has_suffix(const struct dirent *entry)
{
	const char *dot = strrchr(entry->d_name, '.');

	return dot && !strcmp(dot, PROFILE_SUFFIX);
}

/* Without their suffixes, so that a name comes before the longer ones that start with it. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
	size_t a_length = strlen((*a)->d_name), b_length = strlen((*b)->d_name);
	int order = strncmp((*a)->d_name, (*b)->d_name,
			    min_u64(a_length, b_length) - strlen(PROFILE_SUFFIX));

	return order ? order : (a_length > b_length) - (a_length < b_length);
}

int profile_for_each_name(int (*visit)(const char *name, void *argument), void *argument)
{
	char directory[PATH_MAX];
	struct dirent **entries;
	int error = launch_find_part(BUILT_IN_DIRECTORY, directory);
	int count = error ? -1 : scandir(directory, &entries, has_suffix, compare_names);

	if (count < 0)
		return error ? error : -errno;
	error = visit(DEFAULT_NAME, argument);
	for (int i = 0; i < count; i++) {
		*strrchr(entries[i]->d_name, '.') = '\0';
		if (!error)
			error = visit(entries[i]->d_name, argument);
		free(entries[i]);
	}
	free((void *)entries);
	return error;
}

static int add_name(const char *name, void *names)
{
	append_item(names, LOG_LINE_MAX, "%s", name);
	return 0;
}

static int locate(struct loaded_profile *loaded, const char *name)
{
	char names[LOG_LINE_MAX] = "";

	loaded->is_built_in = profile_find_built_in(name, loaded->path);
	if (loaded->is_built_in)
		return 0;
	snprintf(loaded->path, sizeof(loaded->path), "%s", name);
	if (!access(name, F_OK) || errno != ENOENT)
		return 0;
	if (!profile_for_each_name(add_name, names))
		log_error("the profile '%.300s' is no file, and none of %.500s", name, names);
	return -ENOENT;
}

/* The file may be a pipe. @text has room for MAX_FILE_SIZE + 1 bytes, and is zeroed. */
static int read_text(const char *path, char *text)
{
	FILE *file = fopen(path, "re");
	size_t size = file ? fread(text, 1, MAX_FILE_SIZE + 1, file) : 0;
	const char *fault = NULL;

	if (!file || ferror(file))
		fault = strerror(errno);
	else if (size > MAX_FILE_SIZE)
		fault = "it is larger than 1 MiB";
	else if (!text_make_plain(text, size))
		fault = "it has a NUL byte, and so is no text";
	else if (!text[strspn(text, " \t\r\n")])
		fault = "it is empty";
	if (file)
		fclose(file);
	if (fault)
		log_error("cannot read a profile from %.500s: %s", path, fault);
	return fault ? -EINVAL : 0;
}

static void take_port_keys(struct profile *profile, const struct loaded_port *port)
{
	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++) {
		if (port->is_given[i])
			profile_copy_value(profile, &port->stated, &profile_keys[i]);
	}
}

/* What a port's keys imply for the device goes by port 1 alone. */
static void fit_ports(struct loaded_profile *loaded)
{
	struct profile second = loaded->stated;

	take_port_keys(&second, &loaded->ports[1]);
	take_port_keys(&loaded->stated, &loaded->ports[0]);
	loaded->profile = loaded->stated;
	profile_fit(&loaded->profile);
	profile_fit(&second);
	loaded->second_port = loaded->profile;
	for (size_t i = 0; loaded->profile.phys_port_cnt > 1 && i < PROFILE_KEY_COUNT; i++) {
		if (profile_key_is_of_port(&profile_keys[i]))
			profile_copy_value(&loaded->second_port, &second, &profile_keys[i]);
	}
}

/* Every limit that the device reports must be usable. Cards of one kind get one note. */
static void note_lowered(const struct loaded_profile *loaded, char last[LOG_LINE_MAX])
{
	char lowered[LOG_LINE_MAX] = "";

	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++) {
		const struct profile_key *key = &profile_keys[i];

		if ((loaded->is_given[i] || loaded->ports[0].is_given[i]) &&
		    profile_is_lowered(loaded, key))
			append_item(lowered, LOG_LINE_MAX, "%s to %s", key->name,
				    profile_format(&loaded->profile, key).bytes);
	}
	if (*lowered && !loaded->is_built_in && strcmp(lowered, last) != 0)
		log_error("note: %.200s has more than Verbena can do, which lowers %.700s",
			  loaded->path, lowered);
	memcpy(last, lowered, LOG_LINE_MAX);
}

bool profile_is_lowered(const struct loaded_profile *loaded, const struct profile_key *key)
{
	return !key->is_text && !key->choices && profile_get(&loaded->stated, key) > key->most &&
	       profile_get(&loaded->profile, key) == key->most;
}

static void inherit(struct profile *profile, bool is_settled[PROFILE_KEY_COUNT],
		    const struct loaded_profile *base)
{
	for (size_t i = KEY_name + 1; i < PROFILE_KEY_COUNT; i++) {
		if (is_settled[i] || !base->is_given[i])
			continue;
		profile_copy_value(profile, &base->stated, &profile_keys[i]);
		is_settled[i] = true;
	}
}

/* Fills in what is stated, with nothing from the base. */
static int read_profile(struct loaded_node *node, const char *name)
{
	struct loaded_profile *loaded = node->devices;
	const char *file_name = basename(name), *dot = strrchr(file_name, '.');
	char *text;
	int error;

	node->count = 1;
	*loaded = (struct loaded_profile){ .stated = default_profile };
	if (!strcmp(name, DEFAULT_NAME)) {
		strcpy(loaded->description, "Verbena's own adapter, with all that it can do");
		return 0;
	}
	error = locate(loaded, name);
	if (error)
		return error;
	text = calloc(1, MAX_FILE_SIZE + 1);
	if (!text) {
		log_error("no memory for the profile %.500s", name);
		return -ENOMEM;
	}
	strncpy(loaded->stated.name, "unnamed", PROFILE_TEXT_SIZE);
	profile_make_name(loaded->stated.name, file_name,
			  dot ? (size_t)(dot - file_name) : strlen(file_name));
	error = read_text(loaded->path, text);
	if (!error)
		error = (ini_is_profile(text) ? ini_read_profile : devinfo_read_profile)(node,
											 text);
	free(text);
	return error;
}

/* A base is built in, has one device, and may have a base of its own. */
static int take_bases(struct loaded_profile *loaded)
{
	static struct loaded_node base;
	bool is_settled[PROFILE_KEY_COUNT];
	char name[PROFILE_TEXT_SIZE];

	memcpy(is_settled, loaded->is_given, sizeof(is_settled));
	memcpy(name, loaded->base, sizeof(name));
	for (int depth = 0; *name; depth++) {
		if (depth == MAX_BASES) {
			log_error("the bases of %.500s form a circle", loaded->path);
			return -ELOOP;
		}
		if (read_profile(&base, name))
			return -EINVAL;
		inherit(&loaded->stated, is_settled, base.devices);
		memcpy(name, base.devices->base, sizeof(name));
	}
	return 0;
}

int profile_complete(struct loaded_node *node)
{
	char lowered[LOG_LINE_MAX] = "";

	for (struct loaded_profile *loaded = node->devices; loaded < node->devices + node->count;
	     loaded++) {
		int error = take_bases(loaded);

		if (error)
			return error;
		fit_ports(loaded);
		note_lowered(loaded, lowered);
	}
	return 0;
}

int profile_load(struct loaded_node *node, const char *name)
{
	int error = read_profile(node, name);

	return error ? error : profile_complete(node);
}

static void pack(const struct loaded_node *node, char *packed, size_t size)
{
	const struct profile *first = &node->devices->profile;

	profile_pack(first, packed);
	for (uint32_t i = 0; i < node->count; i++) {
		const struct loaded_profile *loaded = &node->devices[i];

		if (i) {
			append_text(packed, size, PACKED_DEVICE);
			profile_pack_changes(&loaded->profile, first, packed, size);
		}
		if (profile_hash(&loaded->second_port) != profile_hash(&loaded->profile)) {
			append_text(packed, size, PACKED_PORT);
			profile_pack_changes(&loaded->second_port, &loaded->profile, packed, size);
		}
	}
}

int profile_resolve_variable(bool is_needed)
{
	static char packed[MAX_RAILS * PROFILE_PACKED_SIZE];
	static struct loaded_node node;
	const char *value = getenv(ENV_PROFILE);
	int error;

	if (!is_needed)
		return unsetenv(ENV_PROFILE);
	if (!value || !*value || (profile_is_packed(value) && access(value, F_OK)))
		return 0;
	error = profile_load(&node, value);
	if (error)
		return error;
	pack(&node, packed, sizeof(packed));
	if (!setenv(ENV_PROFILE, packed, 1))
		return 0;
	log_error("no memory for " ENV_PROFILE);
	return -ENOMEM;
}
