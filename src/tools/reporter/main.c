/*
 * Prints findings for the library, which starts this program when it has some. Each comes as one
 * message on the standard input, and is answered with one byte when it has been dealt with.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "control/settings.h"
#include "tools/reporter/print.h"

static bool name_matches(const char *pattern, const char *name)
{
	return name && (!fnmatch(pattern, name, 0) || !fnmatch(pattern, basename(name), 0));
}

static bool applies(const struct suppression *suppression, const struct finding *finding)
{
	const char *pattern = suppression->pattern;

	if (suppression->rule != RULE_COUNT && suppression->rule != finding->report.rule)
		return false;
	for (uint32_t i = 0; i < finding->report.stack_count; i++) {
		const struct trace *trace = &finding->traces[i];

		for (const struct place *at = trace->places; at < trace->places + trace->count;
		     at++) {
			if (name_matches(pattern, at->function) ||
			    name_matches(pattern, at->file) || name_matches(pattern, at->module))
				return true;
		}
	}
	return name_matches(pattern, finding->report.call);
}

static void count_error(void)
{
	int tally = setting_text(ENV_TALLY) ? sys_open(getenv(ENV_TALLY), O_WRONLY | O_APPEND) : -1;

	if (tally >= 0)
		sys_write(tally, "!", 1);
	sys_close(tally);
}

static void deal_with(struct finding *finding, const struct suppressions *suppressions)
{
	const struct report *report = &finding->report;

	for (uint32_t i = 0; i < report->stack_count; i++)
		symbols_resolve(&finding->traces[i], report, i);
	finding->suppression = NULL;
	for (size_t i = 0; i < suppressions->count && !finding->suppression; i++) {
		if (applies(&suppressions->items[i], finding))
			finding->suppression = &suppressions->items[i];
	}
	if (report->total == (finding->suppression ? 0 : 1))
		return;
	if (report->is_error && !report->total)
		count_error();
	if (setting_text(ENV_REPORT))
		print_json(finding, getenv(ENV_REPORT));
	print_text(finding);
}

int main(void)
{
	static struct suppressions suppressions;
	static struct finding finding;
	struct report *report = &finding.report;

	/* If the program has closed its stderr, no file of ours may take that number. */
	while (fcntl(STDERR_FILENO, F_GETFD) < 0 && open("/dev/null", O_WRONLY) >= 0)
		;
	if (setting_text(ENV_SUPPRESS))
		suppressions_load(&suppressions, getenv(ENV_SUPPRESS));
	while (sys_read(STDIN_FILENO, report, sizeof(*report)) == sizeof(*report) &&
	       report->rule < RULE_COUNT) {
		report_sanitize(report);
		deal_with(&finding, &suppressions);
		sys_write(STDIN_FILENO, "", 1);
	}
	_exit(EXIT_SUCCESS); /* What libdw holds is not worth freeing. */
}
