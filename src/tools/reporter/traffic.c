#include "tools/reporter/traffic.h"

#include <stdlib.h>

#include "base/shm.h"

static struct watched_view {
	struct watched_view *next;
	const struct process_view *view;
} * views;
static uint32_t opened_devices;
static bool has_traffic;

/* Connection management and MADs are the agent's packets, and so do not count. */
static bool shows_traffic(const struct process_view *view)
{
	return view_counter(view, COUNTER_PACKETS_SENT) ||
	       view_counter(view, COUNTER_PACKETS_RECEIVED) ||
	       view_counter(view, COUNTER_DIRECT_COPIES);
}

void traffic_watch(int view_fd, uint64_t view_offset)
{
	const struct process_view *view =
		has_traffic ? NULL : shm_map_at(view_fd, view_offset, sizeof(*view), false);
	struct watched_view *watched = view ? malloc(sizeof(*watched)) : NULL;

	opened_devices++;
	if (!watched) {
		pages_free(view, sizeof(*view));
		return;
	}
	*watched = (struct watched_view){ views, view };
	views = watched;
}

void traffic_sweep(void)
{
	for (struct watched_view **link = &views, *watched; (watched = *link);) {
		/* First, since what it counts before its death must be seen. */
		bool is_dead = view_says_dead(watched->view);

		has_traffic |= shows_traffic(watched->view);
		if (!is_dead && !has_traffic) {
			link = &watched->next;
			continue;
		}
		*link = watched->next;
		pages_free(watched->view, sizeof(*watched->view));
		free(watched);
	}
}

void traffic_judge(struct job_verdict *verdict)
{
	traffic_sweep();
	verdict->opened_devices = opened_devices;
	verdict->has_traffic = has_traffic;
}
