#include "scenario.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <jansson.h>
#include <sys/file.h>

#define HANG_MS 1400

/* Without the writers' lock, this could be in the middle of a line that spans two pages. */
static off_t report_size(void)
{
	const char *path = getenv("VERBENA_REPORT");
	int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	off_t size;

	assert_return_code(fd, errno);
	assert_return_code(flock(fd, LOCK_SH), errno);
	size = lseek(fd, 0, SEEK_END);
	close(fd);
	return size;
}

static off_t start;

void let_it_hang(bool wrong)
{
	if (wrong)
		wait_until(report_size() > start);
	else
		sleep_ms(HANG_MS);
}

/* Returns the findings, as an array. Closing a device prints what is left of them. */
static json_t *play(const struct scenario *scenario, bool wrong)
{
	json_t *findings = json_array();
	char *line = NULL;
	FILE *file;
	off_t end;

	start = report_size();
	scenario->play(wrong);
	close_all_endpoints();
	end = report_size();
	file = fopen(getenv("VERBENA_REPORT"), "re");
	assert_non_null(file);
	assert_int_equal(fseeko(file, start, SEEK_SET), 0);
	for (size_t size = 0; ftello(file) < end && getline(&line, &size, file) > 0;)
		assert_int_equal(json_array_append_new(findings, json_loads(line, 0, NULL)), 0);
	free(line);
	fclose(file);
	return findings;
}

static const char *field(const json_t *object, const char *name)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text ? text : "";
}

static bool is_the_one(const json_t *finding, const struct scenario *scenario)
{
	const json_t *stacks = json_object_get(finding, "stacks");
	char text[1024], pattern[256];

	snprintf(text, sizeof(text), "%s: %s; %s", field(finding, "call"),
		 field(finding, "message"), field(finding, "request"));
	for (size_t i = 0; i < json_array_size(stacks); i++)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "; %s",
			 field(json_array_get(stacks, i), "label"));
	snprintf(text + strlen(text), sizeof(text) - strlen(text), "; %s",
		 field(finding, "suppression"));
	snprintf(pattern, sizeof(pattern), "*%s*", scenario->pattern);
	return !strcmp(field(finding, "severity"), scenario->severity) &&
	       !fnmatch(pattern, text, 0);
}

void make_the_mistake(void **state)
{
	const struct scenario *scenario = *state;
	json_t *findings = play(scenario, true);
	bool is_found = false;
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(findings); i++) {
		const json_t *finding = json_array_get(findings, i);

		if (scenario->consequence && !strcmp(field(finding, "rule"), scenario->consequence))
			continue;
		assert_string_equal(field(finding, "rule"), scenario->rule);
		count++;
		is_found |= is_the_one(finding, scenario);
	}
	json_decref(findings);
	if (!is_found)
		fail_msg("no %s [%s] is like: %s", scenario->severity, scenario->rule,
			 scenario->pattern);
	if (scenario->is_once)
		assert_int_equal(count, 1);
}

void avoid_the_mistake(void **state)
{
	json_t *findings = play(*state, false);

	assert_string_equal(field(json_array_get(findings, 0), "rule"), "");
	json_decref(findings);
}
