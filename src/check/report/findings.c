#include "check/report/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/shm.h"
#include "base/sys.h"
#include "check/report/delivery.h"
#include "check/report/probes.h"

#define MAX_FINDINGS 1000
/* Warnings leave this many places to errors. */
#define RESERVED_FOR_ERRORS 100

static struct {
	struct lock lock;
	uint32_t count;
	uint64_t unlisted;
	_Atomic uint32_t urgent; /* Those before this one must not wait for the watchdog. */
	struct lock printing; /* Taken before `lock`. */
	_Atomic uint32_t printed;
	struct table {
		uint32_t keys[MAX_FINDINGS];
		uint64_t repeats[MAX_FINDINGS]; /* Until the job has given it a total. */
		_Atomic uint64_t *totals[MAX_FINDINGS];
		struct report reports[MAX_FINDINGS]; /* None changes once it is counted. */
	} * table;
} findings;

_Atomic uint32_t findings_sequence;
static bool pedantic;

void findings_start(bool is_pedantic)
{
	pedantic = is_pedantic;
	delivery_start();
}

bool findings_are_pedantic(void)
{
	return pedantic;
}

void finding_begin(struct report *report, enum rule rule, const char *call, const char *format, ...)
{
	va_list arguments;

	memset(report, 0, sizeof(*report));
	report->rule = rule;
	report->is_error = rule_level(rule) == LEVEL_ERROR;
	report->pid = getpid();
	snprintf(report->call, sizeof(report->call), "%s", call);
	va_start(arguments, format);
	vsnprintf(report->message, sizeof(report->message), format, arguments);
	va_end(arguments);
}

/* Returns whether the finding is new. */
static bool enter(const struct report *report, uint32_t key)
{
	uint32_t room = MAX_FINDINGS - (report->is_error ? 0 : RESERVED_FOR_ERRORS);
	uint32_t place = 0;

	if (!findings.table)
		findings.table = pages_alloc(sizeof(*findings.table));
	while (place < findings.count && findings.table->keys[place] != key)
		place++;
	if (place < findings.count) {
		if (findings.table->totals[place])
			++*findings.table->totals[place];
		else
			findings.table->repeats[place]++;
		return false;
	}
	if (!findings.table || place >= room) {
		findings.unlisted++;
		if (report->is_error)
			delivery_count_unreported_error();
		return false;
	}
	findings.table->keys[place] = key;
	findings.table->reports[place] = *report;
	findings.count++;
	/* A receiver that stopped to say that it has dropped a message would drop more. */
	if (report->rule != RULE_MESSAGE_DROPPED)
		findings.urgent = findings.count;
	return true;
}

static void record(const struct report *report, uint16_t site)
{
	bool is_new;

	if (lock_is_mine(&findings.lock))
		return;
	lock_acquire(&findings.lock);
	is_new = enter(report, report->rule << 17 | report->is_error << 16 | site);
	lock_release(&findings.lock);
	if (is_new) {
		findings_sequence++;
		futex_wake(&findings_sequence, 1);
	}
}

static void record_and_print(const struct report *report, uint16_t site)
{
	record(report, site);
	findings_flush();
}

void finding_submit(const struct report *report, uint16_t site)
{
	if (!pedantic && is_probe(report))
		probe_hold(report, site, record_and_print);
	else if (pedantic || rule_level(report->rule) != LEVEL_PEDANTIC)
		record(report, site);
}

static uint32_t count_findings(void)
{
	uint32_t count;

	lock_acquire(&findings.lock);
	count = findings.count;
	lock_release(&findings.lock);
	return count;
}

/* A signal handler that cleans up and exits may have interrupted us. */
static bool is_reentered(void)
{
	return lock_is_mine(&findings.printing) || lock_is_mine(&findings.lock);
}

static void print(uint32_t place)
{
	struct table *table = findings.table;
	_Atomic uint64_t *total = delivery_send(&table->reports[place],
						stack_fingerprint((uint16_t)table->keys[place]));

	lock_acquire(&findings.lock);
	table->totals[place] = total;
	if (total)
		*total += table->repeats[place];
	lock_release(&findings.lock);
}

void findings_flush(void)
{
	if (is_reentered())
		return;
	lock_acquire(&findings.printing);
	for (; findings.printed < count_findings(); findings.printed++)
		print(findings.printed);
	lock_release(&findings.printing);
}

void findings_flush_urgent(void)
{
	if (unlikely(findings.printed < findings.urgent))
		findings_flush();
}

void findings_conclude(void)
{
	if (is_reentered())
		return;
	findings_flush();
	if (findings.unlisted)
		log_error("%llu more findings were not shown: a process keeps %d different ones",
			  (unsigned long long)findings.unlisted, MAX_FINDINGS);
	delivery_conclude();
}

void findings_conclude_abruptly(void)
{
	/* The child of a vfork() is on its parent's memory, but has neither its job nor its pid. */
	if (delivery_ends_job() || (findings.urgent && findings.table->reports[0].pid == getpid()))
		findings_conclude();
}

void findings_reset_in_child(void)
{
	pages_free(findings.table, sizeof(*findings.table));
	memset(&findings, 0, sizeof(findings));
	delivery_reset_in_child();
}
