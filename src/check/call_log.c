#include "check/call_log.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/sys.h"
#include "check/caller.h"
#include "control/settings/settings.h"
#include "device/fault/fail_nth.h"

static char path[PATH_MAX];

/* By stack. One place may lead to several calls, within librdmacm, but each has its own stack. */
static _Atomic uint8_t logged[UINT16_MAX + 1];

static void log_call(enum target target, uint64_t number, bool is_reliable)
{
	/* Requests are judged under the engine's lock, and a receive by whoever makes progress. */
	uint16_t stack = target == TARGET_RECV ? 0 :
			 target == TARGET_SEND ? caller_stack() :
						 caller_locate();
	uint8_t kind = target == TARGET_SEND ? 1 : target == TARGET_RECV ? 2 : 4;
	struct logged_call call = { .number = number,
				    .target = target,
				    .is_reliable = is_reliable };
	int fd;

	if (atomic_fetch_or(&logged[stack], kind) & kind)
		return;
	call.site = stack_fingerprint(stack);
	fd = sys_open(path, O_WRONLY | O_APPEND);
	sys_write(fd, &call, sizeof(call));
	sys_close(fd);
}

void call_log_start(void)
{
	if (!setting_text(ENV_CALL_LOG))
		return;
	snprintf(path, sizeof(path), "%s", getenv(ENV_CALL_LOG));
	fail_nth_listen(log_call);
}
