#include "tools/common/report_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/log.h"
#include "base/sys.h"
#include "control/settings/settings.h"

static bool is_on_stdout;

static bool names_a_descriptor(const char *path)
{
	static const char *const prefixes[] = { "/dev/std", "/dev/fd/", "/dev/tty", "/proc/self/" };

	for (size_t i = 0; path && i < ARRAY_SIZE(prefixes); i++) {
		if (!strncmp(path, prefixes[i], strlen(prefixes[i])))
			return true;
	}
	return false;
}

void report_file_prepare(void)
{
	const char *path = setting_text(ENV_REPORT);
	int fd = names_a_descriptor(path) ? sys_open(path, O_WRONLY | O_APPEND) : -1;

	is_on_stdout = fd >= 0;
	if (!is_on_stdout)
		fd = sys_open("/dev/null", O_WRONLY);
	dup2(fd, STDOUT_FILENO);
	sys_close(fd);
}

static int write_all(int fd, const char *text, size_t size)
{
	for (ssize_t count; size; text += count, size -= (size_t)count) {
		count = sys_write(fd, text, size);
		if (count < 0)
			return (int)count;
	}
	return 0;
}

/* A writer may have been killed in the middle of a line, to which ours must not be glued. */
static bool ends_in_newline(const char *path, off_t size)
{
	int fd = sys_open(path, O_RDONLY);
	char last;
	bool is_torn = pread(fd, &last, 1, size - 1) == 1 && last != '\n';

	sys_close(fd);
	return !is_torn;
}

static int append_line(int fd, const char *path, const char *line, size_t size)
{
	struct stat status;
	int error = 0;

	/* Held until the file is closed, so that taking back our part takes nobody else's. */
	flock(fd, LOCK_EX);
	if (sys_fstat(fd, &status) || !S_ISREG(status.st_mode))
		return write_all(fd, line, size);
	if (status.st_size && !ends_in_newline(path, status.st_size))
		error = write_all(fd, "\n", 1);
	if (!error)
		error = write_all(fd, line, size);
	if (error)
		sys_call(ftruncate, fd, status.st_size);
	return error;
}

static int append_to(const char *path, const char *line, size_t size)
{
	int fd, error;

	if (is_on_stdout)
		return write_all(STDOUT_FILENO, line, size);
	fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
	error = fd < 0 ? -errno : append_line(fd, path, line, size);
	sys_close(fd);
	return error;
}

void report_file_append(const json_t *record)
{
	const char *path = setting_text(ENV_REPORT);
	char *line = path ? json_dumps(record, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
	int error = -ENOMEM;

	if (line) {
		size_t length = strlen(line);

		line[length] = '\n';
		error = append_to(path, line, length + 1);
	}
	if (path && error)
		log_error("cannot write the report to %.500s: %s", path, strerror(-error));
	free(line);
}
