#include "agent/base/run_dir.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/log.h"
#include "base/sys.h"
#include "control/protocol/protocol.h"

/* Marks the directory as a fabric's: no other directory is ever emptied. */
#define MARKER ".verbena-fabric"

/* A leaving agent may remove a directory between any two of our steps. */
#define CLAIM_ATTEMPTS 100

/* Returns a descriptor, or -EAGAIN if the directory went away meanwhile. */
static int open_private_directory(const char *path)
{
	struct stat status;
	int fd, error;

	if (mkdir(path, 0700) && errno != EEXIST)
		fd = -errno;
	else
		fd = sys_open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	if (fd == -ENOENT)
		return -EAGAIN;
	if (fd < 0) {
		log_error("cannot use the directory %s: %s; set " ENV_DIR " to another", path,
			  strerror(-fd));
		return fd;
	}
	error = sys_fstat(fd, &status);
	if (error || status.st_uid != geteuid() || status.st_mode & 066) {
		log_error("%s must belong to this user and have mode 0700; set " ENV_DIR
			  " to use another directory",
			  path);
		sys_close(fd);
		return -EACCES;
	}
	return fd;
}

static int make_root(const struct settings *settings)
{
	int fd;

	/* A directory of the user's choice may be a volume with any owner and mode. */
	if (!settings->root_is_default) {
		int error = mkdir(settings->root, geteuid() ? 0700 : 0711) && errno != EEXIST ?
				    -errno :
				    0;

		if (error)
			log_error("cannot create %s, which " ENV_DIR " names: %s", settings->root,
				  strerror(-error));
		return error;
	}
	fd = open_private_directory(settings->root);
	sys_close(fd);
	return fd < 0 ? fd : 0;
}

static int lock_directory(int fd, const char *path)
{
	struct stat held, named;

	if (flock(fd, LOCK_EX | LOCK_NB)) {
		if (errno == EWOULDBLOCK)
			return -EBUSY;
		log_error("cannot lock %s: %s", path, strerror(errno));
		return -ENOLCK;
	}
	if (fstat(fd, &held) || lstat(path, &named) || held.st_ino != named.st_ino)
		return -EAGAIN;
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	const char *name = path + place->base;
	bool stays = place->level == 1 && (!strcmp(name, MARKER) || !strcmp(name, AGENT_SOCKET));

	if (place->level > 0 && !stays)
		remove(path);
	return 0;
}

static void empty_directory(const char *path)
{
	/* Not FTW_MOUNT: on overlayfs, a file has another device number than its directory. */
	nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void run_dir_remove(const struct run_dir *run_dir, const char *subdirectory)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", run_dir->path, subdirectory) >= PATH_MAX)
		return;
	empty_directory(path);
	rmdir(path);
}

static int stop_at_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return place->level > 0;
}

static int take_over(int fd, const char *path)
{
	if (!faccessat(fd, MARKER, F_OK, 0)) {
		unlinkat(fd, AGENT_SOCKET, 0);
		return 0;
	}
	if (nftw(path, stop_at_entry, 1, FTW_PHYS)) {
		log_error("%s holds other files, and cannot be a fabric's directory", path);
		return -ENOTEMPTY;
	}
	if (mkdirat(fd, MARKER, 0700)) {
		log_error("cannot write in %s: %s", path, strerror(errno));
		return -EIO;
	}
	return 0;
}

static int try_claim(struct run_dir *run_dir, const struct settings *settings)
{
	int error = make_root(settings);

	if (error)
		return error;
	run_dir->fd = open_private_directory(run_dir->path);
	if (run_dir->fd < 0)
		return run_dir->fd;
	error = lock_directory(run_dir->fd, run_dir->path);
	if (!error)
		error = take_over(run_dir->fd, run_dir->path);
	if (error)
		sys_close(run_dir->fd);
	return error;
}

int run_dir_claim(struct run_dir *run_dir, const struct settings *settings)
{
	settings_fabric_directory(settings, run_dir->path);
	run_dir->marker_fd = -1;
	run_dir->owns_root = settings->root_is_default;
	for (int attempt = 0; attempt < CLAIM_ATTEMPTS; attempt++) {
		int error = try_claim(run_dir, settings);

		if (error != -EAGAIN)
			return error;
	}
	log_error("cannot create %s: its parent does not exist", run_dir->path);
	return -ENOENT;
}

void run_dir_allow_search(const struct run_dir *run_dir)
{
	fchmod(run_dir->fd, 0711);
	if (run_dir->owns_root)
		fchmodat(run_dir->fd, "..", 0711, 0);
}

void run_dir_inherit(struct run_dir *run_dir, int fd)
{
	run_dir->fd = fd;
	unlinkat(fd, AGENT_SOCKET, 0);
}

void run_dir_empty(const struct run_dir *run_dir)
{
	empty_directory(run_dir->path);
}

int run_dir_open_marker(struct run_dir *run_dir)
{
	run_dir->marker_fd = openat(run_dir->fd, MARKER, O_RDONLY | O_CLOEXEC);
	return run_dir->marker_fd < 0 ? -errno : 0;
}

bool run_dir_has_survivors(const struct run_dir *run_dir)
{
	return flock(run_dir->marker_fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
}

void run_dir_hold_marker(const struct run_dir *run_dir)
{
	flock(run_dir->marker_fd, LOCK_SH | LOCK_NB);
}

void run_dir_release(struct run_dir *run_dir)
{
	sys_close(run_dir->marker_fd);
	unlinkat(run_dir->fd, AGENT_SOCKET, 0);
	empty_directory(run_dir->path);
	unlinkat(run_dir->fd, MARKER, AT_REMOVEDIR);
	rmdir(run_dir->path);
	if (run_dir->owns_root) {
		*strrchr(run_dir->path, '/') = '\0';
		rmdir(run_dir->path); /* Fails while another fabric is there. */
	}
	sys_close(run_dir->fd);
}
