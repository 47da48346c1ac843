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

int profile_for_each_name(int (*visit)(const char *name, void *argument), void *argument)
{
	char directory[PATH_MAX];
	struct dirent **entries;
	int error = launch_find_part(BUILT_IN_DIRECTORY, directory);
	int count = error ? -1 : scandir(directory, &entries, has_suffix, alphasort);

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

/* Every limit that the device reports must be usable. */
static void fit_to_engine(struct loaded_profile *loaded)
{
	struct profile *profile = &loaded->profile;
	char lowered[LOG_LINE_MAX] = "";

	*profile = loaded->stated;
	profile_fit(profile);
	for (size_t i = 0; i < PROFILE_KEY_COUNT; i++) {
		const struct profile_key *key = &profile_keys[i];

		if (loaded->is_given[i] && profile_is_lowered(loaded, key))
			append_item(lowered, LOG_LINE_MAX, "%s to %s", key->name,
				    profile_format(profile, key).bytes);
	}
	if (*lowered && !loaded->is_built_in)
		log_error("note: %.200s has more than Verbena can do, which lowers %.700s",
			  loaded->path, lowered);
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
		const struct profile_key *key = &profile_keys[i];

		if (is_settled[i] || !base->is_given[i])
			continue;
		memcpy((char *)profile + key->offset, (const char *)&base->stated + key->offset,
		       key->is_text ? PROFILE_TEXT_SIZE : sizeof(uint64_t));
		is_settled[i] = true;
	}
}

/* Fills in all but `profile`, with nothing from the base. */
static int read_profile(struct loaded_profile *loaded, const char *name)
{
	const char *file_name = basename(name), *dot = strrchr(file_name, '.');
	char *text;
	int error;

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
		error = (ini_is_profile(text) ? ini_read_profile : devinfo_read_profile)(loaded,
											 text);
	free(text);
	return error;
}

/* A base is built in, and may have a base of its own. */
static int take_bases(struct loaded_profile *loaded)
{
	bool is_settled[PROFILE_KEY_COUNT];
	struct loaded_profile base = *loaded;

	memcpy(is_settled, loaded->is_given, sizeof(is_settled));
	for (int depth = 0; *base.base; depth++) {
		char name[PROFILE_TEXT_SIZE];

		if (depth == MAX_BASES) {
			log_error("the bases of %.500s form a circle", loaded->path);
			return -ELOOP;
		}
		memcpy(name, base.base, sizeof(name));
		if (read_profile(&base, name))
			return -EINVAL;
		inherit(&loaded->stated, is_settled, &base);
	}
	return 0;
}

int profile_load(struct loaded_profile *loaded, const char *name)
{
	int error = read_profile(loaded, name);

	if (!error)
		error = take_bases(loaded);
	if (!error)
		fit_to_engine(loaded);
	return error;
}

int profile_resolve_variable(bool is_needed)
{
	const char *value = getenv(ENV_PROFILE);
	char packed[PROFILE_PACKED_SIZE];
	struct loaded_profile loaded;
	int error;

	if (!is_needed)
		return unsetenv(ENV_PROFILE);
	if (!value || !*value || (profile_is_packed(value) && access(value, F_OK)))
		return 0;
	error = profile_load(&loaded, value);
	if (error)
		return error;
	profile_pack(&loaded.profile, packed);
	if (!setenv(ENV_PROFILE, packed, 1))
		return 0;
	log_error("no memory for " ENV_PROFILE);
	return -ENOMEM;
}
