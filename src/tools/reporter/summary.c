#include "tools/reporter/summary.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/shm.h"
#include "control/client/job.h"
#include "tools/common/report_file.h"
#include "tools/reporter/print.h"

static struct entry {
	uint64_t site;
	enum rule rule;
	bool is_error;
	bool is_on_job_stderr;
	uint64_t concluded; /* Its total at the last summary. */
	struct finding_digest digest;
} entries[JOB_FINDINGS];
static uint32_t entry_count;

static struct suppressions suppressions;
static struct job_counts *counts;
static uint64_t errors;

int summary_start(void)
{
	int fd = shm_create("verbena-job", sizeof(*counts));

	if (setting_text(ENV_SUPPRESS))
		suppressions_load(&suppressions, getenv(ENV_SUPPRESS));
	counts = shm_map(fd, sizeof(*counts), true);
	return fd < 0 || counts ? fd : -ENOMEM;
}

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

static void resolve(struct finding *finding, const struct report *report, const char *host)
{
	finding->report = *report;
	finding->host = host;
	finding->suppression = NULL;
	symbols_refresh();
	for (uint32_t i = 0; i < report->stack_count; i++)
		symbols_resolve(&finding->traces[i], &finding->report, i);
	for (size_t i = 0; i < suppressions.count && !finding->suppression; i++) {
		if (applies(&suppressions.items[i], finding))
			finding->suppression = &suppressions.items[i];
	}
}

/* Returns entry_count if it is new. Its other stacks may be suppressed in one process alone. */
static uint32_t find(const struct finding *finding, uint64_t site)
{
	uint32_t place = 0;

	for (const struct entry *entry = entries; place < entry_count; entry++, place++) {
		if (entry->site == site && entry->rule == finding->report.rule &&
		    entry->is_error == !!finding->report.is_error &&
		    entry->digest.suppression == finding->suppression)
			break;
	}
	return place;
}

static bool is_job_stderr(int fd)
{
	struct stat theirs, ours;

	return !sys_fstat(fd, &theirs) && !sys_fstat(STDERR_FILENO, &ours) &&
	       theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

static void enter(const struct finding *finding, uint64_t site, int stderr_fd)
{
	struct entry *entry = &entries[entry_count++];

	*entry = (struct entry){
		.site = site,
		.rule = finding->report.rule,
		.is_error = finding->report.is_error,
		.is_on_job_stderr = is_job_stderr(stderr_fd),
		.digest = finding_digest(finding),
	};
	if (!finding->suppression) {
		report_file_append(entry->digest.record);
		print_finding(finding, stderr_fd);
	}
}

static void count_errors(uint64_t count)
{
	/* One is enough to fail the job that this one runs in. */
	if (count && !errors && job_exists(job_inherited()) && job_add_inner_error(job_inherited()))
		log_error(
			"cannot reach the `verbena run` above this process to count an error there");
	errors += count;
}

void summary_add_inner_error(void)
{
	count_errors(1);
}

uint32_t summary_add(const struct report *report, const struct job_request *request, int stderr_fd)
{
	static struct finding finding;
	uint32_t place;

	resolve(&finding, report, request->host);
	count_errors(report->is_error && !finding.suppression);
	place = find(&finding, request->site);
	if (place == entry_count && place < JOB_FINDINGS)
		enter(&finding, request->site, stderr_fd);
	if (place < JOB_FINDINGS)
		digest_add_host(&entries[place].digest, request->host);
	counts->totals[place]++;
	return place;
}

static uint64_t total_of(const struct entry *entry)
{
	return counts->totals[entry - entries];
}

/* A summary that would only repeat the lines above it is left out. */
static bool has_more_to_say(void)
{
	for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
		if (total_of(entry) != entry->concluded &&
		    (total_of(entry) > 1 || entry->digest.suppression || !entry->is_on_job_stderr))
			return true;
	}
	return false;
}

static void print_heading(void)
{
	uint32_t error_count = 0, warning_count = 0, suppressed_count = 0;
	char rest[sizeof(", 4294967295 suppressed")] = "";

	for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
		if (entry->digest.suppression)
			suppressed_count++;
		else if (entry->is_error)
			error_count++;
		else
			warning_count++;
	}
	if (suppressed_count)
		snprintf(rest, sizeof(rest), ", %u suppressed", suppressed_count);
	log_error("summary: %u error%s, %u warning%s%s", error_count, error_count == 1 ? "" : "s",
		  warning_count, warning_count == 1 ? "" : "s", rest);
}

static void conclude_entry(struct entry *entry, bool prints)
{
	uint64_t total = total_of(entry);

	if (total == entry->concluded)
		return;
	entry->concluded = total;
	if (total > 1 || entry->digest.suppression)
		report_file_append(digest_total_record(&entry->digest, total));
	if (prints)
		print_total(&entry->digest, total);
}

uint64_t summary_conclude(void)
{
	uint64_t unlisted = atomic_exchange(&counts->totals[JOB_FINDINGS], 0);
	uint64_t unreported = atomic_exchange(&counts->unreported_errors, 0);
	bool prints = has_more_to_say();

	if (prints)
		print_heading();
	for (struct entry *entry = entries; entry < entries + entry_count; entry++)
		conclude_entry(entry, prints);
	if (unlisted)
		log_error("%" PRIu64 " more findings were not shown: a job keeps %d different ones",
			  unlisted, JOB_FINDINGS);
	if (unreported)
		log_error("errors that count, but did not reach the report: %" PRIu64, unreported);
	count_errors(unreported);
	return errors;
}
