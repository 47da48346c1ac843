/* `verbena top`: live rates for each host and process. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/shm.h"
#include "cli/inspect/status/snapshot.h"
#include "cli/inspect/top/frame.h"
#include "cli/options.h"

#define MIN_INTERVAL_S 0.01
#define MAX_INTERVAL_S 3600

static uint64_t interval_ns = NS_PER_S;
static uint64_t frames_wanted = UINT64_MAX;
static bool is_plain;

static void forget(const struct sample *sample)
{
	pages_free(sample->status, sizeof(*sample->status));
}

static struct sample take_sample(const struct settings *settings)
{
	const struct fabric_status *status = status_fetch(settings);

	return (struct sample){ status, clock_now_ns() };
}

/* Shows the last rates until the next are due. Returns false if the user has had enough. */
static bool show_on_screen(const char *fabric, const struct sample *before,
			   const struct sample *now)
{
	enum screen_event event;

	do {
		struct screen_size size = screen_start_frame();

		frame_print(fabric, before, now, &size);
		screen_end_frame();
		event = screen_wait(now->time_ns + interval_ns);
	} while (event == SCREEN_REDRAW);
	return event == SCREEN_TIMEOUT;
}

/* Returns false if the agent cannot be asked. */
static bool watch(const struct settings *settings)
{
	struct sample before = { 0 }, now = take_sample(settings);

	for (uint64_t frames = 0; now.status && frames < frames_wanted; frames++) {
		if (is_plain)
			sys_sleep(interval_ns);
		else if (!show_on_screen(settings->fabric, before.status ? &before : &now, &now))
			break;
		forget(&before);
		before = now;
		now = take_sample(settings);
		if (!is_plain || !now.status)
			continue;
		if (frames)
			putchar('\n');
		frame_print(settings->fabric, &before, &now, NULL);
		if (fflush(stdout))
			break;
	}
	forget(&before);
	forget(&now);
	return now.status;
}

static int run_top(const struct settings *settings, char **operands)
{
	struct sample sample;
	bool is_good;

	is_plain |= !screen_is_available();
	if (is_plain)
		return watch(settings) ? EXIT_SUCCESS : EXIT_FAILURE;
	screen_open();
	is_good = watch(settings);
	screen_close();
	if (is_good)
		return EXIT_SUCCESS;
	/* The reason has gone with the screen, and asking again brings it back. */
	sample = take_sample(settings);
	forget(&sample);
	return EXIT_FAILURE;
}

static const char *set_interval(const char *value)
{
	char *end;
	double seconds = strtod(value, &end);

	if (!strcmp(end, "ms"))
		seconds /= 1000;
	else if (*end && strcmp(end, "s") != 0)
		seconds = 0;
	if (!(seconds >= MIN_INTERVAL_S && seconds <= MAX_INTERVAL_S))
		return "seconds from 0.01 to 3600, as in 0.5, 2s or 200ms";
	interval_ns = (uint64_t)(seconds * NS_PER_S);
	return NULL;
}

static const char *set_count(const char *value)
{
	is_plain = true;
	return parse_number(value, 1, UINT64_MAX, &frames_wanted) ? NULL : "a number from 1 up";
}

static const char *set_plain(const char *value)
{
	is_plain = true;
	return NULL;
}

static const struct command_option options[] = {
	{ "interval", 'd', "SECONDS", "the time between updates (default: 1)", set_interval },
	{ "plain", 'b', NULL, "print each update below the last, as into a pipe", set_plain },
	{ "count", 'n', "N", "print this many plain updates, and end", set_count },
	{ 0 },
};

const struct command top_command = {
	.name = "top",
	.summary = "show live rates, retransmissions, RNRs and errors",
	.description =
		"Shows each host's and each process's bytes and packets a second, the busiest first,\n"
		"and their retransmissions, RNR NAKs, drops and errors so far. It starts no agent.\n",
	.examples = "  verbena top\n"
		    "  verbena top --count 10 --interval 0.5 >rates.txt\n",
	.settings = TAKES_FABRIC,
	.options = options,
	.run = run_top,
};
