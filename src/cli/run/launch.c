#include "cli/run/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/options.h"
#include "control/capture.h"
#include "control/client/session.h"
#include "control/client/spawn.h"
#include "control/settings/identity.h"

/* A variable that holds a list. The dynamic loader knows no way to quote a separator. */
struct list_variable {
	const char *name;
	const char *separators;
	/* Whether the @length bytes at @old are an earlier form of @entry. */
	bool (*same)(const char *old, size_t length, const char *entry);
};

static bool same_text(const char *old, size_t length, const char *entry)
{
	return strlen(entry) == length && !memcmp(old, entry, length);
}

/* Two copies of the library, from two installations, must not share a process. */
static bool same_file_name(const char *old, size_t length, const char *entry)
{
	const char *slash = memrchr(old, '/', length);
	const char *name = slash ? slash + 1 : old;

	return same_text(name, length - (size_t)(name - old), basename(entry));
}

static const struct list_variable preloads = { "LD_PRELOAD", ": ", same_file_name };
static const struct list_variable library_path = { "LD_LIBRARY_PATH", ":;", same_text };
static const struct list_variable link_path = { "LIBRARY_PATH", ":", same_text };
static const struct list_variable include_path = { "CPATH", ":", same_text };

static bool can_hold(const struct list_variable *list, const char *path)
{
	static const char *const expanded[] = { "${", "$ORIGIN", "$LIB", "$PLATFORM" };

	for (size_t i = 0; i < ARRAY_SIZE(expanded); i++) {
		if (strstr(path, expanded[i]))
			return false;
	}
	return !strpbrk(path, list->separators);
}

/* Puts @entry in the place of its earlier form, or else first. The rest stays as it is. */
static int export_entry(launch_exporter *emit, const struct list_variable *list, const char *entry)
{
	const char *old = getenv(list->name);
	const char *place;
	size_t length = 0;
	char *value;
	int error;

	if (!old || !*old)
		return emit(list->name, entry);
	for (place = old; *place; place += length + !!place[length]) {
		length = strcspn(place, list->separators);
		if (list->same(place, length, entry))
			break;
	}
	if (*place)
		error = asprintf(&value, "%.*s%s%s", (int)(place - old), old, entry,
				 place + length);
	else
		error = asprintf(&value, "%s:%s", entry, old);
	if (error < 0) {
		log_error("no memory for %s", list->name);
		return -ENOMEM;
	}
	error = emit(list->name, value);
	free(value);
	return error;
}

int launch_find_part(const char *name, char path[PATH_MAX])
{
	int error = sibling_path(name, path);

	if (error) {
		log_error("cannot find where this command is installed; is /proc mounted?");
		return error;
	}
	if (access(path, R_OK)) {
		error = -errno;
		log_error("cannot use %s, which belongs beside this command: %s", path,
			  strerror(-error));
	}
	return error;
}

static int export_library(launch_exporter *emit)
{
	char path[PATH_MAX];
	int error = launch_find_part(LIBRARY_NAME, path);

	if (error)
		return error;
	if (can_hold(&preloads, path))
		return export_entry(emit, &preloads, path);

	/* The search path may hold spaces, and a bare name is looked up there. */
	*strrchr(path, '/') = '\0';
	if (!can_hold(&library_path, path)) {
		log_error("the dynamic loader cannot preload from %s, as it gives ':', ';' and '$' "
			  "a meaning; move Verbena to a path without them",
			  path);
		return -EINVAL;
	}
	error = export_entry(emit, &library_path, path);
	return error ? error : export_entry(emit, &preloads, LIBRARY_NAME);
}

/* Lets compilers, linkers and the loader find libibcm and libibat, if they are installed. */
static int export_compat(launch_exporter *emit)
{
	char libraries[PATH_MAX], headers[PATH_MAX];
	int error;

	if (sibling_path("compat", libraries) || sibling_path("compat/include", headers) ||
	    access(headers, R_OK) || !can_hold(&library_path, libraries))
		return 0;
	error = export_entry(emit, &library_path, libraries);
	if (!error)
		error = export_entry(emit, &link_path, libraries);
	return error ? error : export_entry(emit, &include_path, headers);
}

/* DAPL asks no library which adapters there are, or which interface has their addresses. */
static int export_dapl_defaults(const struct settings *settings, launch_exporter *emit)
{
	static const char devices[] = "/sys/class/infiniband/";
	const char *registry = getenv("DAT_OVERRIDE"), *netdev = getenv("DAPL_SCM_NETDEV");
	char own[PATH_MAX];
	int error;

	snprintf(own, sizeof(own), "%s%s/" DAT_REGISTRY, devices, settings->profile.device);
	/* One in sysfs is from an earlier `verbena env` or `run`, perhaps with another profile. */
	if (!registry || !*registry || !strncmp(registry, devices, strlen(devices)))
		registry = own;
	error = emit("DAT_OVERRIDE", registry);
	return error ? error : emit("DAPL_SCM_NETDEV", netdev && *netdev ? netdev : "lo");
}

/* The option starts the file anew. A variable that was inherited adds to it. */
static int prepare_capture(const struct settings *settings)
{
	int fd = capture_file_open(settings->pcap, options_were_given(TAKES_PCAP));

	sys_close(fd);
	return fd < 0 ? fd : 0;
}

/* All that the command starts share one seed. */
static int export_new_seed(launch_exporter *emit)
{
	char seed[sizeof("18446744073709551615")];

	snprintf(seed, sizeof(seed), "%" PRIu64, injection_choose_seed());
	return emit(ENV_SEED, seed);
}

int launch_describe(const struct settings *settings, launch_exporter *emit)
{
	int error = export_library(emit);

	if (!error)
		error = export_compat(emit);
	if (!error && settings->pcap[0])
		error = prepare_capture(settings);
	/* In its absolute form, since the program may change directory. */
	if (!error && !settings->root_is_default)
		error = emit(ENV_DIR, settings->root);
	for (size_t i = 0; !error && options_variable(i); i++) {
		const char *value = getenv(options_variable(i));

		if (!strcmp(options_variable(i), ENV_PCAP))
			value = settings->pcap; /* Absolute too. */
		if (value && *value)
			error = emit(options_variable(i), value);
	}
	if (!error && injection_lacks_seed(&settings->injection))
		error = export_new_seed(emit);
	return error ? error : export_dapl_defaults(settings, emit);
}

static int set_variable(const char *name, const char *value)
{
	if (!setenv(name, value, 1))
		return 0;
	log_error("no memory for %s", name);
	return -ENOMEM;
}

/* A program would say only that it has found no device. */
static int check_roce_port(const struct settings *settings)
{
	struct session session;
	int error = session_join(&session, settings);

	if (!error)
		session_leave(&session);
	return error;
}

static int exec_on_adapter(const struct settings *settings, const char *file, char **arguments)
{
	int error;

	if ((settings->host.uses_udp && check_roce_port(settings)) ||
	    launch_describe(settings, set_variable))
		return EXIT_CANNOT_LAUNCH;
	execvp(file, arguments);
	error = errno;
	log_error("cannot run '%.500s': %s", file, strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

int launch_exec(const struct settings *settings, char **command)
{
	return exec_on_adapter(settings, command[0], command);
}

int launch_exec_part(const struct settings *settings, char **command)
{
	char path[PATH_MAX];

	if (launch_find_part(command[0], path))
		return EXIT_CANNOT_LAUNCH;
	return exec_on_adapter(settings, path, command);
}
