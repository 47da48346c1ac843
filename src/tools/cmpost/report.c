/* Progress, rates and percentiles. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "tools/cmpost/cmpost.h"

#define MAX_SAMPLES (1 << 20)
#define PROGRESS_PERIOD_NS (100 * NS_PER_MS)

static bool progress_is_visible;

/* Beyond MAX_SAMPLES, each new one replaces an old one with just the chance that keeps it fair. */
void samples_add(struct samples *samples, uint64_t duration_ns)
{
	uint64_t place = samples->seen++;

	if (!samples->kept_ns)
		samples->kept_ns = malloc(MAX_SAMPLES * sizeof(*samples->kept_ns));
	if (!samples->kept_ns)
		die("no memory for the latencies");
	if (place >= MAX_SAMPLES)
		place = random_next(&samples->random) % samples->seen;
	if (place < MAX_SAMPLES)
		samples->kept_ns[place] = duration_ns;
	samples->longest_ns = max_u64(samples->longest_ns, duration_ns);
}

static int compare(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static double microseconds(uint64_t ns)
{
	return (double)ns / NS_PER_US;
}

void samples_report(struct samples *samples, const char *name)
{
	static const unsigned int percentiles[] = { 50, 90, 99 };
	size_t count = min_u64(samples->seen, MAX_SAMPLES);

	qsort(samples->kept_ns, count, sizeof(*samples->kept_ns), compare);
	printf("%s in us:", name);
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		printf(" p%u %.1f,", percentiles[i],
		       microseconds(samples->kept_ns[(count * percentiles[i] - 1) / 100]));
	printf(" max %.1f\n", microseconds(samples->longest_ns));
	fflush(stdout);
	free(samples->kept_ns);
}

void report_rate(uint64_t count, const char *what, uint64_t duration_ns)
{
	double seconds = (double)max_u64(duration_ns, 1) / NS_PER_S;

	printf("%" PRIu64 " %s in %.3f s: %.0f %s per second\n", count, what, seconds,
	       (double)count / seconds, what);
}

void progress_show(struct tool *tool)
{
	uint64_t now_ns = clock_now_ns();

	if (now_ns < tool->progress_shown_ns + PROGRESS_PERIOD_NS)
		return;
	tool->progress_shown_ns = now_ns;
	if (!isatty(STDERR_FILENO))
		return;
	fprintf(stderr, "\r%u of %u connected, %" PRIu64 " messages, %u closed\033[K",
		tool->connected, tool->total, tool->echoed, tool->closed);
	progress_is_visible = true;
}

void progress_erase(void)
{
	if (progress_is_visible)
		fputs("\r\033[K", stderr);
	progress_is_visible = false;
}
