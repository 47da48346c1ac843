#include "cli/cluster/mounts.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "cli/cluster/protocol.h"
#include "tools/common/die.h"

#define SHM "/dev/shm"
/* Where a file is made that is then bound to its place. It keeps no name there. */
#define DRAFT SHM "/.draft"
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define PLAIN (MS_NOSUID | MS_NODEV)

static void mount_new(const char *type, const char *target, unsigned long flags)
{
	if (mount(type, target, type, flags, NULL))
		die("cannot mount %s for the cluster: %s%s", type, strerror(errno),
		    errno == EPERM ?
			    "; give a container --security-opt systempaths=unconfined, and on a "
			    "machine with AppArmor, --security-opt apparmor=unconfined" :
			    "");
}

/* What the machine lacks needs no replacement. */
static void replace(const char *target, const char *source)
{
	if (mount(source, target, NULL, MS_BIND | MS_REC, NULL) && errno != ENOENT)
		die("cannot replace %s for the cluster: %s", target, strerror(errno));
}

static FILE *draft_open(void)
{
	return must_get(fopen(DRAFT, "we"), DRAFT);
}

static void draft_install(FILE *draft, const char *target)
{
	must(fchmod(fileno(draft), 0644), DRAFT);
	must(fclose(draft), DRAFT);
	replace(target, DRAFT);
	must(unlink(DRAFT), DRAFT);
}

static void replace_text(const char *target, const char *text)
{
	FILE *draft = draft_open();

	fprintf(draft, "%s\n", text);
	draft_install(draft, target);
}

static void replace_hosts(unsigned int count)
{
	FILE *draft = draft_open();

	fputs("127.0.0.1 localhost\n::1 localhost ip6-localhost\n", draft);
	for (unsigned int number = 1; number <= count; number++)
		fprintf(draft, NODE_ADDRESS " " NODE_NAME "\n", number, number);
	draft_install(draft, "/etc/hosts");
}

void mounts_prepare_hub(unsigned int count)
{
	/* These would answer for the machine's /etc/hosts. */
	static const char *const resolvers[] = { "/var/run/nscd/socket",
						 "/run/systemd/resolve/io.systemd.Resolve" };
	char self[PATH_MAX];

	mount_new("proc", "/proc", PLAIN | MS_NOEXEC);
	mount_new("tmpfs", SHM, PLAIN);
	replace_hosts(count);
	must(umount(SHM), SHM);
	for (size_t i = 0; i < ARRAY_SIZE(resolvers); i++)
		replace(resolvers[i], "/dev/null");
	/* For scp, and whatever else does not search PATH. */
	replace("/usr/bin/ssh", must_get(realpath("/proc/self/exe", self), "/proc/self/exe"));
}

/* Carries over the entries of the machine's /dev/shm, open as @old, that @text mentions. */
static void keep_shm_entries(int old, const char *text)
{
	while ((text = strstr(text, SHM "/"))) {
		char source[PATH_MAX], target[PATH_MAX];
		struct stat status;
		int length;

		text += strlen(SHM "/");
		length = (int)strcspn(text, "/:");
		snprintf(source, sizeof(source), "/proc/self/fd/%d/%.*s", old, length, text);
		snprintf(target, sizeof(target), SHM "/%.*s", length, text);
		if (!stat(source, &status) &&
		    !(S_ISDIR(status.st_mode) ? mkdir(target, 0) : mknod(target, S_IFREG, 0)))
			replace(target, source);
	}
}

/* The working directory, the fabric or a report may lie there. */
static void replace_shm(void)
{
	int old = sys_open(SHM, O_PATH);
	char directory[PATH_MAX];

	mount_new("tmpfs", SHM, PLAIN);
	if (getcwd(directory, sizeof(directory)))
		keep_shm_entries(old, directory);
	for (char **variable = environ; *variable; variable++)
		keep_shm_entries(old, *variable);
	sys_close(old);
}

/* A sysfs shows the interfaces of whoever mounted it. A whole new one would lack the cgroups. */
static void replace_interfaces(void)
{
	must(mkdir(DRAFT, 0700), DRAFT);
	mount_new("sysfs", DRAFT, PLAIN | MS_NOEXEC | MS_RDONLY);
	replace("/sys/class/net", DRAFT "/class/net");
	replace("/sys/devices/virtual/net", DRAFT "/devices/virtual/net");
	must(umount(DRAFT), DRAFT);
	must(rmdir(DRAFT), DRAFT);
}

/* UCX and NCCL use shared memory between processes that have the same one. */
static void replace_boot_id(void)
{
	char uuid[sizeof("01234567-0123-0123-0123-0123456789ab")];

	if (sys_read_file("/proc/sys/kernel/random/uuid", uuid, sizeof(uuid)) > 0)
		replace_text(BOOT_ID, uuid);
}

void mounts_prepare_node(const char *name)
{
	replace_shm();
	replace_interfaces();
	replace_boot_id();
	replace_text("/etc/hostname", name);
}
