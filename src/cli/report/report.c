/* `verbena report`: a file of --report, as a person or a CI service reads it. */
#include <strings.h>

#include "base/log.h"
#include "cli/cli.h"
#include "cli/report/formats.h"

static const struct format {
	const char *name;
	void (*write)(const json_t *findings);
} formats[] = {
	{ "text", write_text },
	{ "sarif", write_sarif },
	{ "junit", write_junit },
};

static const struct format *format = formats;

static const char *set_format(const char *value)
{
	for (format = formats; format < formats + ARRAY_SIZE(formats); format++) {
		if (!strcasecmp(value, format->name))
			return NULL;
	}
	return "text, sarif or junit";
}

static const struct command_option options[] = {
	{ .name = "format",
	  .value = "text|sarif|junit",
	  .help = "sarif for GitHub, junit for GitLab (default: text)",
	  .set = set_format },
	{ 0 },
};

static int run_report(const struct settings *settings, char **paths)
{
	static struct findings findings;

	if (!*paths) {
		log_error("report needs the file that --report has written, as in: verbena report "
			  "findings.jsonl");
		return EXIT_USAGE;
	}
	findings_init(&findings);
	for (; *paths; paths++) {
		if (findings_read(&findings, *paths))
			return EXIT_FAILURE;
	}
	format->write(findings.list);
	return EXIT_SUCCESS;
}

const struct command report_command = {
	.name = "report",
	.summary = "turn the checker's report into text, SARIF or JUnit XML",
	.operands = "FILE...",
	.description =
		"Prints each finding in the files of --report once, with its count and its hosts.\n"
		"Source paths are relative to the working directory. The FILE \"-\" is stdin. The\n"
		"exit status is 0 whatever was found.\n",
	.examples = "  verbena report findings.jsonl\n"
		    "  verbena report --format sarif findings.jsonl >verbena.sarif\n"
		    "  verbena report --format junit findings.jsonl >verbena.xml\n",
	.max_operands = INT_MAX,
	.options = options,
	.run = run_report,
};
