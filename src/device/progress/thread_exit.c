#include "device/progress/thread_exit.h"

#include <stdlib.h>

#include "base/task.h"
#include "device/engine/engine.h"

static atomic_bool has_left;

static void note_departure(void *unused)
{
	has_left = true;
	engine_wake_thread();
}

/* A key's destructor runs at pthread_exit(), but not when main() returns. */
__attribute__((constructor)) static void watch_main_thread(void)
{
	pthread_key_t key;

	if (!pthread_key_create(&key, note_departure))
		pthread_setspecific(key, &has_left);
}

bool main_thread_has_left(void)
{
	return has_left;
}

static bool is_live_host_thread(pid_t id, int unused)
{
	struct task task = { 0 };

	/* One that has just ended may have started another, which this listing does not show. */
	return task_read(id, &task) || !(task.is_guest || task.state == 'Z');
}

void exit_if_only_guests_remain(void)
{
	if (!task_count_own(is_live_host_thread, 0, 1))
		exit(EXIT_SUCCESS);
}
