#include "check/report/probes.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/rule.h"

static struct {
	_Atomic bool is_busy;
	_Atomic bool is_held;
	bool watches_exit;
	uint16_t site;
	probe_sink *submit;
	struct report report;
} latest;

bool is_probe(const struct report *report)
{
	static const struct {
		enum rule rule;
		const char *call;
		const char *cause;
	} probes[] = {
		/* No query tells whether there is dma-buf, or how much data may be inline. */
		{ RULE_UNSUPPORTED, "ibv_reg_dmabuf_mr", "" },
		{ RULE_DEVICE_LIMIT, "ibv_create_qp", "max_inline_data" },
		/* Nor which of the machine's addresses lead to a device. */
		{ RULE_CALL_FAILED, "rdma_bind_addr", "(EADDRNOTAVAIL)" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(probes); i++) {
		if (report->rule == probes[i].rule && strstr(report->call, probes[i].call) &&
		    strstr(report->message, probes[i].cause))
			return true;
	}
	return false;
}

static void submit_if_fatal(int status, void *unused)
{
	if (status && latest.is_held && latest.report.pid == getpid() && !latest.is_busy)
		latest.submit(&latest.report, latest.site);
}

void probe_hold(const struct report *report, uint16_t site, probe_sink *submit)
{
	/* Of two threads' probes at one moment, either will do. */
	if (atomic_exchange(&latest.is_busy, true))
		return;
	latest.report = *report;
	latest.site = site;
	latest.submit = submit;
	latest.is_held = true;
	if (!latest.watches_exit)
		latest.watches_exit = !on_exit(submit_if_fatal, NULL);
	latest.is_busy = false;
}

void probes_forget(void)
{
	latest.is_held = false;
}
