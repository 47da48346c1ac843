#include "check/check.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/memory_tool.h"
#include "check/call_log.h"
#include "check/caller.h"
#include "check/events.h"
#include "check/races/ipc.h"
#include "check/races/races.h"
#include "check/rules/cards.h"
#include "check/rules/drops.h"
#include "check/rules/history.h"
#include "check/rules/ownership.h"
#include "check/watchdog.h"
#include "control/settings/settings.h"

static void reset_in_child(void)
{
	stack_reset_in_child();
	callers_reset_in_child();
	findings_reset_in_child();
	history_reset_in_child();
	drops_reset_in_child();
	ownership_reset_in_child();
	ipc_reset_in_child();
	watchdog_reset_in_child();
}

static void start(void)
{
	const char *value = getenv(ENV_CHECK);
	struct settings settings = { .check = CHECK_OFF };

	/* A bad value gets its message when the program looks for a device. */
	if (!value || settings_set_check(&settings, value) || settings.check == CHECK_OFF)
		return;
	races_are_checked = settings.check == CHECK_RACES;
	callers_start();
	findings_start(settings.check == CHECK_PEDANTIC);
	call_log_start();
	if (findings_are_pedantic())
		cards_start();
	pthread_atfork(NULL, NULL, reset_in_child);
	memory_tool_limit_forbidding();
	observer_install(&checker);
}

/* Another library's constructor may use the device before this has run, and so calls it too. */
__attribute__((constructor)) void check_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
}

__attribute__((destructor)) static void conclude(void)
{
	if (observer) {
		watchdog_conclude();
		findings_conclude();
	}
}

void check_conclude_abruptly(void)
{
	if (observer)
		watchdog_conclude();
	findings_conclude_abruptly();
}
