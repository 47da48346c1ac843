#include "cli/man_pages.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "cli/options.h"

struct term {
	const char *name;
	const char *meaning;
};

/* Those that no option stands for. */
static const struct term variables[] = {
	{ ENV_DIR, "holds a directory for each running fabric (default: /tmp/verbena-UID)" },
	{ "VERBENA_LOG", "with 1, the library says why it refused a call or dropped a packet" },
	{ 0 },
};

static const struct term statuses[] = {
	{ "0", "success" },
	{ "1", "failure, with the cause on stderr" },
	{ "2", "a bad subcommand, option or environment variable" },
	{ "125", "the preload could not be set up" },
	{ "126", "COMMAND could not be executed" },
	{ "127", "COMMAND was not found" },
	{ 0 },
};

/* What roff would obey, or print as a character that a shell does not know. */
static const char *escape(char character)
{
	static const char *const escapes[UCHAR_MAX + 1] = {
		['\\'] = "\\e",	 ['-'] = "\\-",	  ['\''] = "\\(aq",
		['`'] = "\\(ga", ['^'] = "\\(ha", ['~'] = "\\(ti",
	};

	return escapes[(unsigned char)character];
}

static void put_text(FILE *page, const char *text, size_t length)
{
	if (*text == '.')
		fputs("\\&", page);
	for (; length; length--, text++) {
		if (escape(*text))
			fputs(escape(*text), page);
		else
			fputc(*text, page);
	}
}

static void put_string(FILE *page, const char *text)
{
	put_text(page, text, strlen(text));
}

/* One line, in which `quoted` words are bold. */
static void put_prose(FILE *page, const char *line)
{
	for (;; line++) {
		size_t length = strcspn(line, "`\n");

		put_text(page, line, length);
		line += length;
		if (*line != '`')
			break;
		length = strcspn(++line, "`\n");
		fputs("\\fB", page);
		put_text(page, line, length);
		fputs("\\fR", page);
		line += length;
		if (*line != '`')
			break;
	}
	fputc('\n', page);
}

/*
 * Lines that are indented stay as they are. Others are filled, and an empty one ends a paragraph.
 */
static void put_section(FILE *page, const char *title, const char *text)
{
	bool verbatim = false;

	fprintf(page, ".SH %s\n", title);
	for (size_t length; *text; text += length + !!text[length]) {
		length = strcspn(text, "\n");
		if (verbatim != (*text == ' '))
			fputs(verbatim ? ".EE\n" : ".EX\n", page);
		verbatim = *text == ' ';
		if (verbatim) {
			put_text(page, text, length);
			fputc('\n', page);
		} else if (length) {
			put_prose(page, text);
		} else {
			fputs(".PP\n", page);
		}
	}
	if (verbatim)
		fputs(".EE\n", page);
}

static void put_term(FILE *page, const char *name, const char *meaning)
{
	fputs(".TP\n\\fB", page);
	put_string(page, name);
	fputs("\\fR\n", page);
	put_prose(page, meaning);
}

static void put_terms(FILE *page, const char *title, const struct term *terms)
{
	fprintf(page, ".SH %s\n", title);
	for (; terms->name; terms++)
		put_term(page, terms->name, terms->meaning);
}

static void put_heading(FILE *page, const char *name, const char *summary)
{
	fputs(".TH ", page);
	for (const char *next = name; *next; next++)
		fputc(toupper((unsigned char)*next), page);
	fputs(" 1 \"\" \"Verbena " VERBENA_VERSION "\" \"Verbena Manual\"\n.nh\n.ad l\n.SH NAME\n",
	      page);
	put_string(page, name);
	fputs(" \\- ", page);
	put_prose(page, summary);
	fputs(".SH SYNOPSIS\n", page);
}

static void put_options(FILE *page, const struct command *command)
{
	struct option_list list = options_of(command);

	fputs(".SH OPTIONS\n", page);
	for (size_t i = 0; list.at[i]; i++) {
		const char *variable = option_variable(list.at[i]);

		put_term(page, option_spelling(list.at[i]).bytes, list.at[i]->help);
		if (variable)
			fprintf(page, ".br\nEnvironment variable: \\fB%s\\fR\n", variable);
	}
}

static void put_command(FILE *page, const char *name, const struct command *command)
{
	put_heading(page, name, command->summary);
	fprintf(page, ".B verbena %s\n[OPTIONS]\n", command->name);
	if (command->operands)
		put_prose(page, command->operands);
	put_section(page, "DESCRIPTION", command->description);
	put_options(page, command);
	put_section(page, "EXAMPLES", command->examples);
	fputs(".SH SEE ALSO\n.BR verbena (1)\n", page);
}

static void put_overview(FILE *page, const struct overview *overview)
{
	put_heading(page, "verbena", "an InfiniBand and RoCE adapter in software");
	fputs(".B verbena\nSUBCOMMAND [OPTIONS] ...\n.br\n"
	      ".B verbena\n\\-\\-help | \\-\\-version | \\-\\-man\\-pages DIRECTORY\n",
	      page);
	put_section(page, "DESCRIPTION", overview->description);
	fputs(".SH SUBCOMMANDS\n", page);
	for (size_t i = 0; i < overview->command_count; i++) {
		fprintf(page, ".TP\n.BR verbena\\-%s (1)\n", overview->commands[i]->name);
		put_prose(page, overview->commands[i]->summary);
	}
	put_terms(page, "ENVIRONMENT", variables);
	fputs(".PP\nEach subcommand's page names the variables that its options stand for.\n",
	      page);
	put_terms(page, "EXIT STATUS", statuses);
	fputs(".PP\nOnce \\fBverbena run\\fR has started COMMAND, the status is COMMAND's.\n",
	      page);
	put_section(page, "EXAMPLES", overview->examples);
	fputs(".SH SEE ALSO\n.BR ibv_devinfo (1),\n.BR rdma_cm (7)\n.PP\n"
	      "The whole manual is installed in \\fIshare/doc/verbena\\fR.\n",
	      page);
}

static bool cannot_write(const char *path)
{
	log_error("cannot write %.500s: %s", path, strerror(errno));
	return false;
}

/* Page @index is that subcommand's, and the one after the last is the overview. */
static bool write_page(const char *directory, const struct overview *overview, size_t index)
{
	char name[NAME_MAX] = "verbena", path[PATH_MAX + NAME_MAX + sizeof("/.1")];
	bool is_command = index < overview->command_count;
	FILE *page;

	if (is_command)
		snprintf(name, sizeof(name), "verbena-%s", overview->commands[index]->name);
	snprintf(path, sizeof(path), "%s/%s.1", directory, name);
	page = fopen(path, "we");
	if (!page)
		return cannot_write(path);
	if (is_command)
		put_command(page, name, overview->commands[index]);
	else
		put_overview(page, overview);
	return !fclose(page) || cannot_write(path);
}

bool man_pages_write(const struct overview *overview, const char *directory)
{
	if (mkdir(directory, 0777) && errno != EEXIST)
		return cannot_write(directory);
	for (size_t i = 0; i <= overview->command_count; i++) {
		if (!write_page(directory, overview, i))
			return false;
	}
	return true;
}
