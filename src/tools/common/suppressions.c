#include "tools/common/suppressions.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "tools/common/text.h"

#define MAX_FILE_SIZE (1 << 20)

enum rule rule_find(const char *id)
{
	size_t length = strlen(id);
	char name[64] = "";
	int rule = 0;

	if (length > 2 && id[0] == '[' && id[length - 1] == ']') {
		id++;
		length -= 2;
	}
	for (size_t i = 0; i < length && i < sizeof(name) - 1; i++)
		name[i] = (char)(id[i] == '_' ? '-' : tolower((unsigned char)id[i]));
	while (rule < RULE_COUNT && strcmp(name, rule_id(rule)) != 0)
		rule++;
	return rule;
}

/* Returns the text with a NUL after it, or NULL. */
static char *read_text(const char *path, size_t *size)
{
	int fd = sys_open(path, O_RDONLY | O_NONBLOCK);
	const char *fault = NULL;
	struct stat status;
	char *text = NULL;

	if (fd < 0)
		fault = strerror(-fd);
	else if (sys_fstat(fd, &status) || !S_ISREG(status.st_mode))
		fault = "it must be a regular file, since each process reads it again";
	else if (status.st_size > MAX_FILE_SIZE)
		fault = "it is larger than 1 MiB";
	else if (!(text = calloc(1, (*size = (size_t)status.st_size) + 1)) ||
		 sys_read(fd, text, *size) != status.st_size)
		fault = strerror(text ? EIO : ENOMEM);
	sys_close(fd);
	if (!fault)
		return text;
	log_error("cannot read the suppressions in %.500s: %s", path, fault);
	free(text);
	return NULL;
}

static char *trim(char *text)
{
	size_t length;

	while (isspace((unsigned char)*text))
		text++;
	for (length = strlen(text); length && isspace((unsigned char)text[length - 1]); length--)
		text[length - 1] = '\0';
	if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

/* Cuts the next line, without its comment, from *@rest, which becomes NULL after the last. */
static char *next_line(char **rest)
{
	char *line = text_next_line(rest);

	line[strcspn(line, "#")] = '\0';
	return trim(line);
}

static int parse_line(struct suppression *item, char *line, const char *path)
{
	char *pattern = strchr(line, ':');
	const char *id;

	if (pattern)
		*pattern++ = '\0';
	id = trim(line);
	item->pattern = pattern ? trim(pattern) : "*";
	item->rule = rule_find(id);
	if (item->rule == RULE_COUNT && strcmp(id, "*") != 0) {
		log_error("%.500s:%u: '%.100s' is no rule; a line is RULE:PATTERN, and "
			  "`verbena explain` lists the rules",
			  path, item->line, id);
		return -EINVAL;
	}
	if (!*item->pattern) {
		log_error("%.500s:%u: no pattern follows the colon; '*' matches everywhere", path,
			  item->line);
		return -EINVAL;
	}
	return 0;
}

static int parse(struct suppressions *suppressions, size_t size, const char *path)
{
	char *rest = suppressions->text;

	if (!text_make_plain(rest, size)) {
		log_error("%.500s has a NUL byte, and so is no file of suppressions", path);
		return -EINVAL;
	}
	suppressions->items = calloc(size / 2 + 1, sizeof(*suppressions->items));
	if (!suppressions->items) {
		log_error("no memory for the suppressions in %.500s", path);
		return -ENOMEM;
	}
	for (unsigned int number = 1; rest; number++) {
		struct suppression *item = &suppressions->items[suppressions->count];
		char *line = next_line(&rest);

		if (!*line)
			continue;
		item->line = number;
		if (parse_line(item, line, path))
			return -EINVAL;
		suppressions->count++;
	}
	return 0;
}

int suppressions_load(struct suppressions *suppressions, const char *path)
{
	size_t size = 0;
	int error;

	*suppressions = (struct suppressions){ .text = read_text(path, &size) };
	error = suppressions->text ? parse(suppressions, size, path) : -EINVAL;
	if (error)
		suppressions_free(suppressions);
	return error;
}

void suppressions_free(struct suppressions *suppressions)
{
	free(suppressions->items);
	free(suppressions->text);
	*suppressions = (struct suppressions){ 0 };
}
