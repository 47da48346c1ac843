/* The part of harness.h that tells which way traffic went. */
#include "harness.h"

#include <sys/uio.h>

uint64_t fabric_counter(const char *name)
{
	char command[128], text[32];
	FILE *output;

	snprintf(command, sizeof(command),
		 "unset LD_PRELOAD; \"$VERBENA\" status --json | jq .counters.%s", name);
	output = popen(command, "re"); /* NOLINT(cert-env33-c): the text is the test's own. */
	assert_non_null(output);
	assert_non_null(fgets(text, sizeof(text), output));
	assert_int_equal(pclose(output), 0);
	assert_in_range(text[0], '0', '9');
	return strtoull(text, NULL, 10);
}

struct probe {
	pid_t pid;
	bool is_allowed;
};

static void probe_process(struct endpoint *e, void *argument)
{
	struct probe *probe = argument;
	char byte;
	const struct iovec here = { &byte, 1 }, there = { &harness_options, 1 };

	probe->is_allowed = process_vm_readv(probe->pid, &here, 1, &there, 1, 0) == 1;
}

bool expects_direct_copy(struct endpoint *from, pid_t to)
{
	struct probe probe = { .pid = to };

	if (harness_options.may_copy_directly)
		run_in(from, probe_process, &probe, sizeof(probe));
	return probe.is_allowed;
}
