#include "device/progress/thread_exit.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/guest_thread.h"
#include "device/engine.h"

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

static bool is_live_host_thread(const char *id)
{
	char path[NAME_MAX + 32], text[256];
	const char *name_end;

	snprintf(path, sizeof(path), "/proc/self/task/%s/stat", id);
	/* One that has just ended may have started another, which this listing does not show. */
	if (sys_read_file(path, text, sizeof(text)) <= 0)
		return true;
	name_end = strrchr(text, ')');
	return !name_end ||
	       !(strstr(text, "(" GUEST_THREAD_NAME ")") || !strncmp(name_end, ") Z", 3));
}

void exit_if_only_guests_remain(void)
{
	DIR *threads = opendir("/proc/self/task");
	const struct dirent *entry;

	if (!threads)
		return;
	do
		entry = readdir(threads);
	while (entry && (entry->d_name[0] == '.' || !is_live_host_thread(entry->d_name)));
	closedir(threads);
	if (!entry)
		exit(EXIT_SUCCESS);
}
