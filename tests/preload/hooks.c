/* Calls each hook of libc's by name, with a path of the adapter's and with an ordinary one. */
#include <errno.h>
#include <limits.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <string.h>

#include "preload/libc/libc.h"
#include "unit/unit.h"

#define DEVICE "/sys/devices/pci7662:00/7662:00:00.0/infiniband/verbena0"
#define NODE "/dev/infiniband/uverbs0"

#ifdef __x86_64__
#define STAT_VERSION 1
#else
#define STAT_VERSION 0
#endif

struct place {
	const char *directory, *file;
	const char *link;
};

static struct place ours = { DEVICE, DEVICE "/node_type", "/sys/class/infiniband/verbena0" };
static struct place theirs = { "/etc", "/etc/passwd", "/proc/self/exe" };

static void assert_opened(int fd)
{
	char byte;

	assert_int_equal(read(fd, &byte, 1), 1);
	assert_int_equal(close(fd), 0);
}

static void assert_streamed(FILE *stream)
{
	assert_non_null(stream);
	assert_int_not_equal(fgetc(stream), EOF);
	assert_int_equal(fclose(stream), 0);
}

static void every_open_works(void **state)
{
	const char *file = ((struct place *)*state)->file;

	assert_opened(open(file, O_RDONLY));
	assert_opened(open64(file, O_RDONLY));
	assert_opened(openat(AT_FDCWD, file, O_RDONLY));
	assert_opened(openat64(AT_FDCWD, file, O_RDONLY));
	assert_opened(__open_2(file, O_RDONLY));
	assert_opened(__open64_2(file, O_RDONLY));
	assert_opened(__openat_2(AT_FDCWD, file, O_RDONLY));
	assert_opened(__openat64_2(AT_FDCWD, file, O_RDONLY));
	assert_streamed(fopen(file, "r"));
	assert_streamed(fopen64(file, "re"));
}

#define assert_finds_file(call, mode)       \
	do {                                \
		(mode) = 0;                 \
		assert_int_equal(call, 0);  \
		assert_true(S_ISREG(mode)); \
	} while (0)

static void every_stat_works(void **state)
{
	const char *file = ((struct place *)*state)->file;
	struct stat plain;
	struct stat64 large;
	struct statx extended;

	assert_finds_file(stat(file, &plain), plain.st_mode);
	assert_finds_file(lstat(file, &plain), plain.st_mode);
	assert_finds_file(fstatat(AT_FDCWD, file, &plain, 0), plain.st_mode);
	assert_finds_file(__xstat(STAT_VERSION, file, &plain), plain.st_mode);
	assert_finds_file(__lxstat(STAT_VERSION, file, &plain), plain.st_mode);
	assert_finds_file(__fxstatat(STAT_VERSION, AT_FDCWD, file, &plain, 0), plain.st_mode);
	assert_finds_file(stat64(file, &large), large.st_mode);
	assert_finds_file(lstat64(file, &large), large.st_mode);
	assert_finds_file(fstatat64(AT_FDCWD, file, &large, 0), large.st_mode);
	assert_finds_file(__xstat64(STAT_VERSION, file, &large), large.st_mode);
	assert_finds_file(__lxstat64(STAT_VERSION, file, &large), large.st_mode);
	assert_finds_file(__fxstatat64(STAT_VERSION, AT_FDCWD, file, &large, 0), large.st_mode);
	assert_finds_file(statx(AT_FDCWD, file, 0, STATX_TYPE, &extended), extended.stx_mode);
	assert_int_equal(access(file, R_OK), 0);
	assert_int_equal(eaccess(file, R_OK), 0);
	assert_int_equal(euidaccess(file, R_OK), 0);
	assert_int_equal(faccessat(AT_FDCWD, file, R_OK, 0), 0);
}

static void attributes_are_looked_for_in_the_file(void **state)
{
	const char *file = ((struct place *)*state)->file;

	assert_true(getxattr(file, "user.none", NULL, 0) < 0 && errno != ENOENT);
	assert_true(lgetxattr(file, "user.none", NULL, 0) < 0 && errno != ENOENT);
	assert_true(listxattr(file, NULL, 0) >= 0 || errno != ENOENT);
	assert_true(llistxattr(file, NULL, 0) >= 0 || errno != ENOENT);
}

static int is_wanted(const struct dirent *entry)
{
	return !strcmp(entry->d_name, "node_type") || !strcmp(entry->d_name, "passwd");
}

static int is_wanted64(const struct dirent64 *entry)
{
	return is_wanted((const struct dirent *)entry);
}

static void directories_can_be_listed_and_entered(void **state)
{
	const struct place *place = *state;
	DIR *listing = opendir(place->directory);
	struct dirent **entries;
	struct dirent64 **entries64;

	assert_true(listing && !closedir(listing));
	assert_int_equal(scandir(place->directory, &entries, is_wanted, alphasort), 1);
	free(entries[0]);
	free(entries);
	assert_int_equal(scandir64(place->directory, &entries64, is_wanted64, alphasort64), 1);
	free(entries64[0]);
	free(entries64);
	assert_int_equal(chdir(place->directory), 0);
	assert_opened(open(basename(place->file), O_RDONLY));
}

static void assert_allocated_name(char *name, const char *wanted)
{
	assert_non_null(name);
	assert_string_equal(name, wanted);
	free(name);
}

static void names_resolve_to_what_the_program_knows(void **state)
{
	const struct place *place = *state;
	char roundabout[PATH_MAX], name[PATH_MAX];

	snprintf(roundabout, sizeof(roundabout), "/%s/./%s", place->directory,
		 basename(place->file));
	assert_string_equal(realpath(roundabout, name), place->file);
	assert_string_equal(__realpath_chk(roundabout, name, sizeof(name)), place->file);
	assert_allocated_name(realpath(roundabout, NULL), place->file);
	assert_allocated_name(canonicalize_file_name(roundabout), place->file);
	assert_true(readlink(place->link, name, PATH_MAX) > 0);
	assert_true(readlinkat(AT_FDCWD, place->link, name, PATH_MAX) > 0);
	assert_true(__readlink_chk(place->link, name, PATH_MAX, PATH_MAX) > 0);
	assert_true(__readlinkat_chk(AT_FDCWD, place->link, name, PATH_MAX, PATH_MAX) > 0);
}

static void success_keeps_errno(void **state)
{
	errno = EDOM;
	assert_int_equal(access(((struct place *)*state)->file, F_OK), 0);
	assert_int_equal(errno, EDOM);
}

static void a_new_file_gets_its_mode(void **state)
{
	const char *scratch = getenv("VERBENA_DIR");
	struct stat status;
	int fd;

	assert_true(scratch && !chdir(scratch));
	umask(0);
	fd = openat(AT_FDCWD, "new", O_CREAT | O_WRONLY, 0641);
	assert_int_equal(fstat(fd, &status), 0);
	assert_int_equal(status.st_mode & 0777, 0641);
	close(fd);
}

/* Rust's library does this to learn whether statx() exists. */
static void a_null_path_reaches_the_kernel(void **state)
{
	int (*volatile call)(int, const char *, int, unsigned, struct statx *) = statx;

	assert_int_equal(call(0, NULL, 0, STATX_ALL, NULL), -1); /* NOLINT(*NonNullParamChecker) */
	assert_int_equal(errno, EFAULT);
}

static void a_path_that_is_too_long_is_refused(void **state)
{
	char path[2 * PATH_MAX] = DEVICE;

	memset(path + strlen(DEVICE), '/', PATH_MAX);
	assert_int_equal(access(path, F_OK), -1);
	assert_int_equal(errno, ENAMETOOLONG);
}

static void a_node_that_nothing_serves_cannot_be_opened(void **state)
{
	assert_int_equal(open(NODE, O_RDWR), -1);
	assert_int_equal(errno, ENODEV);
	assert_null(fopen(NODE, "r+"));
	assert_int_equal(errno, ENODEV);
}

static void *look_at_device(void *failed)
{
	return access(ours.file, R_OK) ? failed : NULL;
}

static void threads_find_the_files_after_descriptors_were_closed(void **state)
{
	pthread_t threads[8];
	void *failed;

	closefrom(STDERR_FILENO + 1);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, look_at_device, state), 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		assert_int_equal(pthread_join(threads[i], &failed), 0);
		assert_null(failed);
	}
}

static int netlink_protocol_for(int protocol)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
	socklen_t size = sizeof(protocol);

	assert_return_code(getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size), errno);
	close(fd);
	return protocol;
}

static void only_rdma_netlink_is_kept_from_the_kernel(void **state)
{
	assert_int_equal(netlink_protocol_for(NETLINK_ROUTE), NETLINK_ROUTE);
	assert_int_equal(netlink_protocol_for(NETLINK_RDMA), NETLINK_USERSOCK);
}

/* From the program, the next definition of a verb is the library's. From the library, it is not. */
static void lookups_know_their_caller(void **state)
{
	Dl_info info;

	assert_true(dladdr(dlvsym(RTLD_NEXT, "ibv_alloc_pd", "IBVERBS_1.1"), &info));
	assert_string_equal(basename(info.dli_fname), "libverbena.so");
	assert_null(dlvsym(dlopen("libc.so.6", RTLD_NOW), "ibv_alloc_pd", "IBVERBS_1.1"));
	assert_non_null(dlerror());
	assert_true(dladdr(dlsym(RTLD_NEXT, "open"), &info));
	assert_string_equal(basename(info.dli_fname), "libverbena.so");
	assert_true(dladdr(dlsym(dlopen("libc.so.6", RTLD_NOW), "open"), &info));
	assert_string_equal(basename(info.dli_fname), "libc.so.6");
	assert_null(dlerror());
}

#define IN_BOTH_PLACES(function)                                   \
	{ #function "/ours", function, NULL, NULL, &ours },        \
	{                                                          \
#function "/theirs", function, NULL, NULL, &theirs \
	}

int main(void)
{
	const struct CMUnitTest cases[] = {
		IN_BOTH_PLACES(success_keeps_errno),
		IN_BOTH_PLACES(every_open_works),
		IN_BOTH_PLACES(every_stat_works),
		IN_BOTH_PLACES(attributes_are_looked_for_in_the_file),
		IN_BOTH_PLACES(directories_can_be_listed_and_entered),
		IN_BOTH_PLACES(names_resolve_to_what_the_program_knows),
		cmocka_unit_test(a_new_file_gets_its_mode),
		cmocka_unit_test(a_null_path_reaches_the_kernel),
		cmocka_unit_test(a_path_that_is_too_long_is_refused),
		cmocka_unit_test(a_node_that_nothing_serves_cannot_be_opened),
		cmocka_unit_test(threads_find_the_files_after_descriptors_were_closed),
		cmocka_unit_test(only_rdma_netlink_is_kept_from_the_kernel),
		cmocka_unit_test(lookups_know_their_caller),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
