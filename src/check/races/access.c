#include "check/races/access.h"

#include <inttypes.h>

#include "base/append.h"
#include "check/rules/buffers.h"

static void describe(struct report *report, const struct access *access)
{
	append_text(report->message, sizeof(report->message), "the %s ",
		    wr_opcode_name(access->opcode));
	if (opcode_is_send(access->opcode) && !access->address)
		append_text(report->message, sizeof(report->message), "of %u bytes",
			    access->length);
	else
		append_text(report->message, sizeof(report->message),
			    "of [0x%" PRIx64 ", 0x%" PRIx64 ")", access->address,
			    access->address + access->length);
	append_text(report->message, sizeof(report->message), " by pid %d on qp 0x%x", access->pid,
		    access->qpn);
}

static void add_stack(struct report *report, const char *label, const struct access *access)
{
	uint32_t count = report->stack_count;

	stack_describe(report, label, access->stack);
	if (report->stack_count > count)
		report->stacks[count].pid = access->pid;
}

void race_report(const struct race *race)
{
	struct report report;

	finding_begin(&report, race->rule, "ibv_post_send", "%s", "");
	describe(&report, race->second);
	append_text(report.message, sizeof(report.message), " %s ", race->relation);
	describe(&report, race->first);
	append_text(report.message, sizeof(report.message), "; %s", race->remedy);
	report.qpn = race->second->qpn;
	if (race->may_be_meant)
		finding_may_be_meant(&report);
	add_stack(&report, "posted", race->second);
	add_stack(&report, "other posted", race->first);
	finding_submit(&report, race->second->stack);
}
