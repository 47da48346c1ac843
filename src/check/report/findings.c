#include "check/report/findings.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/shm.h"
#include "base/sys.h"
#include "control/spawn.h"

#define MAX_FINDINGS 1000
/* Warnings leave this many places to errors. */
#define RESERVED_FOR_ERRORS 100
#define REPORTER_PATIENCE_NS (60 * NS_PER_S)

static struct {
	struct lock lock;
	uint32_t count;
	uint64_t unlisted;
	_Atomic uint32_t urgent; /* Those before this one must not wait for the watchdog. */
	struct lock printing; /* Taken before `lock`. */
	_Atomic uint32_t printed;
	struct table {
		uint32_t keys[MAX_FINDINGS];
		uint64_t totals[MAX_FINDINGS];
		struct report reports[MAX_FINDINGS]; /* None changes once it is counted. */
	} * table;
} findings;

_Atomic uint32_t findings_news;
static bool pedantic;

/* The reporter's environment, from before the program could change its own. */
static const char *const inherited[] = { ENV_SUPPRESS, ENV_REPORT, ENV_TALLY };
static char variables[ARRAY_SIZE(inherited)][PATH_MAX + 32];

void findings_start(bool is_pedantic)
{
	pedantic = is_pedantic;
	for (size_t i = 0; i < ARRAY_SIZE(inherited); i++) {
		const char *value = getenv(inherited[i]);

		snprintf(variables[i], sizeof(variables[i]), "%s=%s", inherited[i],
			 value ? value : "");
	}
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
		findings.table->totals[place]++;
		return false;
	}
	if (!findings.table || place >= room) {
		findings.unlisted++;
		return false;
	}
	findings.table->keys[place] = key;
	findings.table->totals[place] = 1;
	findings.table->reports[place] = *report;
	findings.count++;
	/* A receiver that stopped to say that it has dropped a message would drop more. */
	if (report->rule != RULE_MESSAGE_DROPPED)
		findings.urgent = findings.count;
	return true;
}

void finding_submit(const struct report *report, uint16_t site)
{
	bool is_new;

	if ((rule_level(report->rule) == LEVEL_PEDANTIC && !pedantic) ||
	    lock_is_mine(&findings.lock))
		return;
	lock_acquire(&findings.lock);
	is_new = enter(report, report->rule << 17 | report->is_error << 16 | site);
	lock_release(&findings.lock);
	if (is_new) {
		findings_news++;
		futex_wake(&findings_news, 1);
	}
}

/* Returns the socket that is the reporter's input, or a negative errno. */
static int start_reporter(void)
{
	char *const environment[] = { variables[0], variables[1], variables[2], NULL };
	int ends[2];
	int error = (int)sys_call(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);

	if (error)
		return error;
	error = spawn_part(REPORTER_PROGRAM, environment, ends[1], STDIN_FILENO);
	sys_close(ends[1]);
	if (error)
		sys_close(ends[0]);
	return error ? error : ends[0];
}

/* The reporter answers each report with a byte, once it has dealt with it. */
static bool hand_over(int reporter, const struct report *report)
{
	char answer;

	return sys_call(sendto, reporter, report, sizeof(*report), MSG_NOSIGNAL, NULL, 0) > 0 &&
	       sys_wait_fd(reporter, POLLIN, clock_now_ns() + REPORTER_PATIENCE_NS) > 0 &&
	       sys_read(reporter, &answer, 1) == 1;
}

/* With no reporter there are no stacks and no suppressions, but an error must still count. */
static void print_plainly(const struct report *report)
{
	int tally = report->is_error ?
			    sys_open(strchr(variables[2], '=') + 1, O_WRONLY | O_APPEND) :
			    -1;

	log_error("%s [%s] %s (cannot run " REPORTER_PROGRAM " for the rest)",
		  report->is_error ? "error" : "warning", rule_id(report->rule), report->message);
	if (tally >= 0)
		sys_write(tally, "!", 1);
	sys_close(tally);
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

void findings_flush(void)
{
	int reporter = -1;

	if (is_reentered())
		return;
	lock_acquire(&findings.printing);
	for (; findings.printed < count_findings(); findings.printed++) {
		const struct report *report = &findings.table->reports[findings.printed];

		if (reporter < 0)
			reporter = start_reporter();
		if (!hand_over(reporter, report))
			print_plainly(report);
	}
	sys_close(reporter);
	lock_release(&findings.printing);
}

void findings_flush_urgent(void)
{
	if (unlikely(findings.printed < findings.urgent))
		findings_flush();
}

void findings_conclude(void)
{
	bool has_suppressions = strchr(variables[0], '=')[1];
	int reporter = -1;

	if (is_reentered())
		return;
	findings_flush();
	for (uint32_t i = 0; i < findings.printed; i++) {
		struct report report = findings.table->reports[i];

		lock_acquire(&findings.lock);
		report.total = findings.table->totals[i];
		lock_release(&findings.lock);
		if (report.total == 1 && !has_suppressions)
			continue;
		if (reporter < 0)
			reporter = start_reporter();
		hand_over(reporter, &report);
	}
	sys_close(reporter);
	if (findings.unlisted)
		log_error("%llu more findings were not shown: a process keeps %d different ones",
			  (unsigned long long)findings.unlisted, MAX_FINDINGS);
}

void findings_reset_in_child(void)
{
	pages_free(findings.table, sizeof(*findings.table));
	memset(&findings, 0, sizeof(findings));
}
