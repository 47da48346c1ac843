/* What profiles are called, and where the built-in ones are. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/profiles/load.h"
#include "control/client/spawn.h"

void profile_make_name(char name[PROFILE_TEXT_SIZE], const char *text, size_t length)
{
	for (; length && !isalnum((unsigned char)*text); length--)
		text++;
	if (!length)
		return;
	memset(name, 0, PROFILE_TEXT_SIZE);
	for (size_t i = 0; i < length && i < PROFILE_TEXT_SIZE - 1; i++)
		name[i] =
			(char)(isalnum((unsigned char)text[i]) || strchr(".-", text[i]) ? text[i] :
											  '_');
}

bool profile_find_built_in(const char *name, char path[PATH_MAX])
{
	char part[PATH_MAX];

	snprintf(part, sizeof(part), BUILT_IN_DIRECTORY "/%s" PROFILE_SUFFIX, name);
	return name_is_valid(name) && !sibling_path(part, path) && !access(path, F_OK);
}
