#include "cli/report/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Takes out "." and "..", without a look at files, which may be another machine's. */
static void normalize(char *path)
{
	char *start = path + (*path == '/'), *floor = start, *end = start;

	for (const char *at = start; *at;) {
		size_t length = strcspn(at, "/");
		bool is_parent = length == 2 && !strncmp(at, "..", 2);
		const char *next = at + length + strspn(at + length, "/");

		if (is_parent && end > floor) {
			while (--end > floor && *end != '/')
				;
		} else if (length && (length > 1 || *at != '.')) {
			if (end > start)
				*end++ = '/';
			end = (char *)memmove(end, at, length) + length;
			floor = is_parent ? end : floor;
		}
		at = next;
	}
	*end = '\0';
}

static bool strip_directory(char *path, const char *directory)
{
	size_t length = directory && strcmp(directory, "/") != 0 ? strlen(directory) : 0;

	if (!directory || strncmp(path, directory, length) != 0 || path[length] != '/')
		return false;
	memmove(path, path + length + 1, strlen(path + length));
	return true;
}

void source_at(struct source *source, const char *path)
{
	char directory[PATH_MAX] = "", real[PATH_MAX];

	snprintf(source->path, sizeof(source->path), "%s", path);
	normalize(source->path);
	source->exists = realpath(source->path, real);
	/* A symbolic link may lead to the working directory. */
	if (getcwd(directory, sizeof(directory)) && !strip_directory(source->path, directory) &&
	    source->exists && (*source->path == '/' || !strncmp(source->path, "../", 3)) &&
	    strip_directory(real, directory))
		memcpy(source->path, real, sizeof(real));
	source->is_inside =
		*source->path && *source->path != '/' && strncmp(source->path, "../", 3) != 0;
}

/* A relative name starts where the compiler ran, which is mostly at or above the program. */
void source_of(struct source *source, const json_t *frame)
{
	const char *file = text_in(frame, "file"), *module = text_in(frame, "module");
	char path[PATH_MAX];

	for (size_t length = strlen(module); *file && *file != '/' && length--;) {
		if (module[length] == '/' &&
		    snprintf(path, sizeof(path), "%.*s/%s", (int)length, module, file) < PATH_MAX &&
		    !access(path, F_OK)) {
			file = path;
			break;
		}
	}
	source_at(source, file);
}

static int rank(const json_t *frame)
{
	struct source source;

	source_of(&source, frame);
	if (!*source.path)
		return frame ? 1 : 0;
	return source.is_inside ? 3 + source.exists : 2;
}

const json_t *stack_best_frame(const json_t *stack)
{
	const json_t *best = NULL, *frame;
	size_t i;

	json_array_foreach(json_object_get(stack, "frames"), i, frame)
	{
		if (rank(frame) > rank(best))
			best = frame;
	}
	return best;
}

/* The first stack is the mistake's, and the others are the history of its objects. */
const json_t *finding_best_frame(const json_t *finding)
{
	const json_t *best = NULL, *stack;
	size_t i;

	json_array_foreach(json_object_get(finding, "stacks"), i, stack)
	{
		const json_t *frame = stack_best_frame(stack);

		if (rank(best) < 3 && rank(frame) > rank(best))
			best = frame;
	}
	return best;
}
