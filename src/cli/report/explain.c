/* `verbena explain`: the checker's rules, for a terminal or as Markdown. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/cli.h"
#include "tools/common/rule_text.h"
#include "tools/common/suppressions.h"

#define TERMINAL_COLUMNS 80
#define MARKDOWN_COLUMNS 100

/* The rules in order, among the headings of their groups. */
static const struct entry {
	const char *heading;
	enum rule rule;
} entries[] = {
#define RULE_GROUP(title) { .heading = (title) },
#define RULE(constant, ...) { .rule = RULE_##constant },
#include "base/rules.def"
};

static const char *const level_names[] = {
	[LEVEL_ERROR] = "error",
	[LEVEL_WARNING] = "warning",
	[LEVEL_PEDANTIC] = "pedantic",
};

static bool wants_markdown;

static void print_paragraph(const char *lead, const char *text, const char *end)
{
	size_t columns = wants_markdown ? MARKDOWN_COLUMNS : TERMINAL_COLUMNS;
	size_t column = (size_t)printf("\n%s", lead) - 1;

	while (*text) {
		size_t length = strcspn(text, " ");

		if (column && column + 1 + length >= columns)
			column = (size_t)printf("\n") - 1;
		column += (size_t)printf("%s", column ? " " : "");
		for (; length; length--, text++) {
			if (wants_markdown && *text == '*')
				putchar('\\');
			putchar(*text);
			column++;
		}
		text += strspn(text, " ");
	}
	puts(end);
}

static void print_page(enum rule rule)
{
	const struct rule_page *page = &rule_pages[rule];

	printf(wants_markdown ? "\n### %s\n\n**%s** (%s)\n" : "%s: %s (%s)\n", rule_id(rule),
	       page->title, level_names[rule_level(rule)]);
	print_paragraph("", page->text, "");
	print_paragraph("Fix:", page->fix, ".");
}

static void print_manual(void)
{
	puts("# The checker's rules\n\n"
	     "A pedantic rule gives a warning, and only under `--check=pedantic`.");
	for (const struct entry *entry = entries; entry < entries + ARRAY_SIZE(entries); entry++) {
		if (entry->heading)
			printf("\n## %s\n", entry->heading);
		else
			print_page(entry->rule);
	}
}

static void print_list(void)
{
	for (const struct entry *entry = entries; entry < entries + ARRAY_SIZE(entries); entry++) {
		if (entry->heading)
			printf("%s%s:\n", entry == entries ? "" : "\n", entry->heading);
		else
			printf("  %-22s %-9s %s\n", rule_id(entry->rule),
			       level_names[rule_level(entry->rule)], rule_pages[entry->rule].title);
	}
}

static int explain(const struct settings *settings, char **operands)
{
	enum rule rule = operands[0] ? rule_find(operands[0]) : RULE_COUNT;

	if (operands[0] && rule == RULE_COUNT) {
		log_error("'%.100s' is no rule; `verbena explain` lists them", operands[0]);
		return EXIT_USAGE;
	}
	if (operands[0])
		print_page(rule);
	else if (wants_markdown)
		print_manual();
	else
		print_list();
	return EXIT_SUCCESS;
}

static const char *set_markdown(const char *value)
{
	wants_markdown = true;
	return NULL;
}

const struct command explain_command = {
	.name = "explain",
	.summary = "explain a rule of the checker",
	.operands = "[RULE]",
	.description =
		"Prints the page of a rule that `verbena run --check` has named: what hardware\n"
		"does about the mistake, and the fix. With no RULE, lists them all.\n",
	.examples = "  verbena explain\n"
		    "  verbena explain mr-stale-lkey\n",
	.max_operands = 1,
	.options =
		(const struct command_option[]){
			{ .name = "markdown",
			  .help = "print Markdown; with no RULE, every page",
			  .set = set_markdown },
			{ 0 },
		},
	.run = explain,
};
