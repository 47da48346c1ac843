/* Reaches the adapter's files by roundabout paths, listings, patterns and walks. */
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "preload/libc/libc.h"
#include "unit/unit.h"

#define CLASS "/sys/class/infiniband"
#define DEVICE "/sys/devices/pci7662:00/7662:00:00.0/infiniband/verbena0"
#define NODES "/dev/infiniband"

static void assert_same_file(int at, const char *path, const char *absolute)
{
	struct stat found, wanted, opened;
	int fd = openat(at, path, O_RDONLY);

	assert_return_code(fstat(fd, &opened), errno);
	assert_return_code(fstatat(at, path, &found, 0), errno);
	assert_return_code(faccessat(at, path, R_OK, 0), errno);
	assert_return_code(stat(absolute, &wanted), errno);
	assert_true(found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino);
	assert_true(opened.st_dev == wanted.st_dev && opened.st_ino == wanted.st_ino);
	close(fd);
}

static void a_path_leads_in_and_out_from_any_directory(void **state)
{
	static const char *const cases[][3] = {
		{ "/", "sys/class/infiniband/verbena0/fw_ver", DEVICE "/fw_ver" },
		{ "/sys/class", "./infiniband//verbena0/.", DEVICE },
		{ "/sys/class/net", "../infiniband/verbena0", DEVICE },
		{ "/", "/sys/class/net/lo/../../../../class/infiniband/verbena0", DEVICE },
		{ CLASS, "..", "/sys/class" },
		{ CLASS, "../net/lo", "/sys/class/net/lo" },
		{ CLASS "/verbena0", "../../../../virtual/net/lo", "/sys/class/net/lo" },
		{ NODES, "../..", "/" },
	};
	char name[PATH_MAX], wanted[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		int directory = open(cases[i][0], O_PATH | O_DIRECTORY);

		assert_same_file(directory, cases[i][1], cases[i][2]);
		assert_return_code(fchdir(directory), errno);
		assert_same_file(AT_FDCWD, cases[i][1], cases[i][2]);
		assert_string_equal(realpath(cases[i][1], name), realpath(cases[i][2], wanted));
		assert_string_equal(getcwd(name, sizeof(name)), realpath(cases[i][0], wanted));
		close(directory);
	}
}

static void a_bad_path_fails_as_it_does_elsewhere(void **state)
{
	assert_true(access(DEVICE "/fw_ver/", F_OK) && errno == ENOTDIR);
	assert_true(access(CLASS "/none/../verbena0", F_OK) && errno == ENOENT);
	assert_true(access(NODES "/uverbs9", F_OK) && errno == ENOENT);
	assert_true(open(NODES "/umad9", O_RDWR) < 0 && errno == ENOENT);
	assert_true(openat(-1, "infiniband", O_RDONLY) < 0 && errno == EBADF);
}

static void a_file_elsewhere_may_have_one_of_our_names(void **state)
{
	const char *scratch = getenv("VERBENA_DIR");
	struct stat status;

	assert_true(scratch && !chdir(scratch) && !mkdir("infiniband", 0700));
	assert_return_code(close(open("infiniband/uverbs0", O_CREAT | O_WRONLY, 0600)), errno);
	assert_true(!lstat("infiniband/uverbs0", &status) && S_ISREG(status.st_mode));
}

static void a_node_is_a_device_from_its_directory_too(void **state)
{
	int directory = open(NODES, O_PATH), fd = openat(directory, "umad0", O_RDWR);
	struct stat named, opened;
	char name[PATH_MAX];

	assert_return_code(fstatat(directory, "umad0", &named, AT_SYMLINK_NOFOLLOW), errno);
	assert_return_code(fstat(fd, &opened), errno);
	assert_true(S_ISCHR(named.st_mode) && S_ISCHR(opened.st_mode));
	assert_int_equal(named.st_rdev, opened.st_rdev);
	assert_true(readlinkat(directory, "umad0", name, sizeof(name)) < 0 && errno == EINVAL);
	assert_string_equal(realpath(NODES "/umad0", name), NODES "/umad0");
	close(fd);
	close(directory);
}

static int is_ours(const struct dirent *entry)
{
	return !strncmp(entry->d_name, "infiniband", strlen("infiniband"));
}

static int count_ours(DIR *stream)
{
	int count = 0;

	errno = 0;
	for (const struct dirent *entry; (entry = readdir(stream));)
		count += is_ours(entry);
	assert_int_equal(errno, 0);
	return count;
}

static void a_listing_has_our_entries_once(void **state)
{
	static const char *const names[] = { "infiniband", "infiniband_mad", "infiniband_verbs" };
	DIR *first = opendir("/sys/class"), *second = fdopendir(open("/sys/class", O_RDONLY));
	struct dirent **entries;

	assert_int_equal(count_ours(first), 3);
	assert_int_equal(count_ours(first), 0);
	assert_int_equal(count_ours(second), 3);
	rewinddir(first);
	assert_int_equal(count_ours(first), 3);
	assert_int_equal(scandirat(dirfd(first), ".", &entries, is_ours, alphasort), 3);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_string_equal(entries[i]->d_name, names[i]);
		free(entries[i]);
	}
	free(entries);
	assert_true(!closedir(first) && !closedir(second));
}

static void glob_matches_at_every_level(void **state)
{
	glob64_t found;

	assert_int_equal(glob64("/sys/cl*/infini*/*/ports/?", GLOB_MARK, NULL, &found), 0);
	assert_int_equal(glob64(NODES "/uverbs0", GLOB_APPEND, NULL, &found), 0);
	assert_int_equal(glob64("/etc/passw[d]", GLOB_APPEND, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 3);
	assert_string_equal(found.gl_pathv[0], CLASS "/verbena0/ports/1/");
	assert_string_equal(found.gl_pathv[1], NODES "/uverbs0");
	assert_string_equal(found.gl_pathv[2], "/etc/passwd");
	assert_false(found.gl_flags & GLOB_ALTDIRFUNC);
	globfree64(&found);
}

static int nodes_seen, lids_seen;

static int see_node(const char *path, const struct stat *status, int kind)
{
	nodes_seen += S_ISCHR(status->st_mode) && !strcmp(path, NODES "/uverbs0");
	return 0;
}

static int see_lid(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	if (strcmp(path + place->base, "lid"))
		return 0;
	assert_string_equal(path, CLASS "/verbena0/ports/1/lid");
	assert_int_equal(place->level, 4);
	lids_seen++;
	return ftw(NODES, see_node, 4);
}

static void nftw_reports_the_names_that_the_program_knows(void **state)
{
	assert_int_equal(nftw(CLASS, see_lid, 4, 0), 0);
	assert_int_equal(nftw(CLASS "/", see_lid, 4, FTW_DEPTH), 0);
	assert_int_equal(nftw(CLASS, see_lid, 4, FTW_PHYS), 0);
	assert_int_equal(lids_seen, 2);
	assert_int_equal(nodes_seen, 2);
}

static void walk_with_fts(int options)
{
	char *roots[] = { (char *)DEVICE, (char *)"/etc/passwd", (char *)NODES, NULL };
	FTS *walk = fts_open(roots, options, NULL);
	int found = 0;

	assert_non_null(walk);
	for (FTSENT *entry; (entry = fts_read(walk));) {
		if (entry->fts_info == FTS_D && !strcmp(entry->fts_name, "ports"))
			assert_string_equal(fts_children(walk, 0)->fts_name, "1");
		else
			assert_int_equal(strlen(entry->fts_path), entry->fts_pathlen);
		assert_return_code(access(entry->fts_accpath, F_OK), errno);
		found += !strcmp(entry->fts_path, DEVICE "/ports/1/lid");
		found += !strcmp(entry->fts_path, "/etc/passwd");
		found += !strcmp(entry->fts_path, NODES "/rdma_cm") &&
			 entry->fts_info == FTS_DEFAULT && S_ISCHR(entry->fts_statp->st_mode);
	}
	assert_int_equal(fts_close(walk), 0);
	assert_int_equal(found, 3);
}

static void fts_reports_the_names_that_the_program_knows(void **state)
{
	walk_with_fts(FTS_PHYSICAL);
	walk_with_fts(FTS_LOGICAL);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_path_leads_in_and_out_from_any_directory),
		cmocka_unit_test(a_bad_path_fails_as_it_does_elsewhere),
		cmocka_unit_test(a_file_elsewhere_may_have_one_of_our_names),
		cmocka_unit_test(a_node_is_a_device_from_its_directory_too),
		cmocka_unit_test(a_listing_has_our_entries_once),
		cmocka_unit_test(glob_matches_at_every_level),
		cmocka_unit_test(nftw_reports_the_names_that_the_program_knows),
		cmocka_unit_test(fts_reports_the_names_that_the_program_knows),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
