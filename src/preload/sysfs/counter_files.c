#include "preload/sysfs/counter_files.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/shm.h"
#include "check/races/ipc.h"
#include "control/client/client.h"
#include "control/settings/devices.h"
#include "control/shared/port_counters.h"
#include "preload/libc/libc.h"

/* A private file is called this, and then what port_counter_file() says. */
#define MEMFD_PREFIX "verbena/"

static atomic_bool has_opened_any;

bool counter_file_is_named(const char *path)
{
	const char *name;

	/* libc declares that no path is NULL, but programs probe the kernel with one. */
	__asm__("" : "+r"(path));
	if (!path)
		return false;
	name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	/* Most of the files that a program opens end here. */
	if (strchr(name, '.') || !strchr(name, '_'))
		return false;
	for (int i = 0; i < PORT_COUNTER_COUNT; i++) {
		if (!strcmp(name, strchr(port_counter_file(i), '/') + 1))
			return true;
	}
	return false;
}

struct counter_file {
	unsigned int device;
	unsigned int port;
	enum port_counter counter;
};

/* Returns whether @fd is a counter's file, with @mark in its path and @suffix at the end. */
static bool identify(int fd, const char *mark, const char *suffix, struct counter_file *found)
{
	char link[sizeof("/proc/thread-self/fd/2147483647")], path[PATH_MAX];
	const char *function, *port;
	char *rest;
	long length;

	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
	length = sys_call(readlinkat, AT_FDCWD, link, path, sizeof(path) - 1);
	path[length < 0 ? 0 : length] = '\0';
	function = strstr(path, mark);
	function = function ? strstr(function, "/" DEVICE_PCI_BUS ":") : NULL;
	port = function ? strstr(function, "/ports/") : NULL;
	if (!port)
		return false;
	found->device = (unsigned int)strtoul(function + strlen("/" DEVICE_PCI_BUS ":"), NULL, 16);
	found->port = (unsigned int)strtoul(port + strlen("/ports/"), &rest, 10);
	for (found->counter = 0; *rest && found->counter < PORT_COUNTER_COUNT; found->counter++) {
		const char *name = port_counter_file(found->counter);

		if (!strncmp(rest + 1, name, strlen(name)) &&
		    !strcmp(rest + 1 + strlen(name), suffix))
			return true;
	}
	return false;
}

/* The program's thread may have too little stack for these. */
struct inquiry {
	struct settings settings;
	struct message message;
};

/* Each call connects anew, so that threads and forked children share nothing. */
static int ask_agent(struct inquiry *inquiry, uint32_t rail, struct port_counters *counters)
{
	struct message *message = &inquiry->message;
	struct devices *devices;
	struct client client;
	int error;

	if (rail >= MAX_RAILS || settings_from_environment(&inquiry->settings) ||
	    devices_load(&devices, &inquiry->settings))
		return -ENODEV;
	message_init(message, REQUEST_PORT_COUNTERS, &devices->rails[rail].spec,
		     sizeof(struct host_spec));
	devices_free(devices);
	if (client_connect(&client, &inquiry->settings))
		return -ENODEV;
	error = client_call(&client, message, sizeof(*counters), 0);
	client_close(&client);
	if (error)
		return log_fail(-EIO, "cannot read the port's counters: %s", message->body);
	memcpy(counters, message->body, sizeof(*counters));
	return 0;
}

static int fetch(uint32_t rail, struct port_counters *counters)
{
	struct inquiry *inquiry = pages_alloc(sizeof(*inquiry));
	int error = inquiry ? ask_agent(inquiry, rail, counters) : -ENOMEM;

	pages_free(inquiry, sizeof(*inquiry));
	return error;
}

static int fill(int fd, struct counter_file file)
{
	char text[sizeof("18446744073709551615\n")];
	struct port_counters counters;
	int error = fetch(rail_of(file.device, file.port), &counters);
	long length;

	if (error)
		return error;
	length = snprintf(text, sizeof(text), "%" PRIu64 "\n",
			  port_counter_shown(&counters, file.counter));
	length = sys_call(pwrite64, fd, text, length, 0L);
	return (int)(length < 0 ? length : sys_call(ftruncate, fd, length));
}

static int replace(int fd, int flags, struct counter_file counter)
{
	char name[NAME_MAX];
	int file, error;

	snprintf(name, sizeof(name), MEMFD_PREFIX DEVICE_PCI_ADDRESS "/ports/%u/%s", counter.device,
		 counter.port, port_counter_file(counter.counter));
	file = (int)sys_call(memfd_create, name, MFD_CLOEXEC);
	if (file < 0)
		return file;
	sys_call(fchmod, file, 0444);
	error = fill(file, counter);
	if (!error)
		error = (int)sys_call(dup3, file, fd, flags & O_CLOEXEC);
	sys_close(file);
	atomic_store_explicit(&has_opened_any, true, memory_order_relaxed);
	return error;
}

int counter_file_adopt(int fd, int flags)
{
	struct counter_file counter;
	int result;

	if (fd < 0 || flags & O_PATH || !identify(fd, "/" SYSFS_DIRECTORY "/", "", &counter))
		return fd;
	result = (flags & O_ACCMODE) == O_RDONLY ? replace(fd, flags, counter) : -EACCES;
	if (result < 0)
		sys_close(fd);
	return (int)libc_result(result);
}

/* If the agent has gone, so has the port, and the last value stays. */
__attribute__((noinline)) static void refresh(int fd)
{
	int saved_errno = errno;
	struct counter_file counter;

	if (identify(fd, "/memfd:" MEMFD_PREFIX, " (deleted)", &counter))
		fill(fd, counter);
	errno = saved_errno;
}

/* A process that reads no counter pays one load. */
#define RESTART_HOOK(type, name, parameters, arguments, fd, is_at_start)                     \
	HOOK type name parameters                                                            \
	{                                                                                    \
		if (unlikely(atomic_load_explicit(&has_opened_any, memory_order_relaxed)) && \
		    (is_at_start))                                                           \
			refresh(fd);                                                         \
		return IPC_WAIT(0, real_libc()->name arguments);                             \
	}

#define PREAD_HOOK(name, offset_type)                                                        \
	RESTART_HOOK(ssize_t, name, (int fd, void *buffer, size_t size, offset_type offset), \
		     (fd, buffer, size, offset), fd, !offset)

#define LSEEK_HOOK(name, offset_type)                                             \
	RESTART_HOOK(offset_type, name, (int fd, offset_type offset, int whence), \
		     (fd, offset, whence), fd, !offset && whence == SEEK_SET)

#define FSEEK_HOOK(name, offset_type)                                            \
	RESTART_HOOK(int, name, (FILE * stream, offset_type offset, int whence), \
		     (stream, offset, whence), fileno(stream), !offset && whence == SEEK_SET)

PREAD_HOOK(pread, off_t)
PREAD_HOOK(pread64, off64_t)
LSEEK_HOOK(lseek, off_t)
LSEEK_HOOK(lseek64, off64_t)
FSEEK_HOOK(fseek, long)
FSEEK_HOOK(fseeko, off_t)
FSEEK_HOOK(fseeko64, off64_t)

HOOK void rewind(FILE *stream)
{
	if (unlikely(atomic_load_explicit(&has_opened_any, memory_order_relaxed)))
		refresh(fileno(stream));
	real_libc()->rewind(stream);
}
