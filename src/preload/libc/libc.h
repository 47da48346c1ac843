/*
 * The libc functions that this library interposes. A hook passes on what is not ours through
 * real_libc(), which leads to the next definition: libc's, or another preloaded library's.
 *
 * A file with hooks must be built without _FILE_OFFSET_BITS and _FORTIFY_SOURCE, which rename them.
 */
#pragma once

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <ifaddrs.h>
#include <mqueue.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/util.h"

/* Hooks have no symbol version, so they stand in for every version of libc's function. */
#define HOOK __attribute__((visibility("default")))

/* What programs built with _FORTIFY_SOURCE call. */
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);
int __openat64_2(int directory, const char *path, int flags);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout_ms, size_t room);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		const sigset_t *signals, size_t room);
ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room);
ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room);
ssize_t __readlinkat_chk(int directory, const char *path, char *target, size_t size, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t size, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t size, size_t room, int flags,
		       __SOCKADDR_ARG from, socklen_t *length);
char *__getcwd_chk(char *buffer, size_t size, size_t room);
char *__realpath_chk(const char *path, char *resolved, size_t room);

/* What programs built for glibc before 2.33 call. */
int __xstat(int version, const char *path, struct stat *status);
int __xstat64(int version, const char *path, struct stat64 *status);
int __lxstat(int version, const char *path, struct stat *status);
int __lxstat64(int version, const char *path, struct stat64 *status);
int __fxstat(int version, int fd, struct stat *status);
int __fxstat64(int version, int fd, struct stat64 *status);
int __fxstatat(int version, int directory, const char *path, struct stat *status, int flags);
int __fxstatat64(int version, int directory, const char *path, struct stat64 *status, int flags);

/* Each must exist in glibc: a failed lookup allocates, and an allocator may call a hook. */
/* clang-format off */
#define LIBC_FUNCTIONS(X) \
	X(__fxstat) \
	X(__fxstat64) \
	X(__fxstatat) \
	X(__fxstatat64) \
	X(__getcwd_chk) \
	X(__lxstat) \
	X(__lxstat64) \
	X(__open64_2) \
	X(__open_2) \
	X(__openat64_2) \
	X(__openat_2) \
	X(__poll_chk) \
	X(__ppoll_chk) \
	X(__read_chk) \
	X(__readlink_chk) \
	X(__readlinkat_chk) \
	X(__realpath_chk) \
	X(__recv_chk) \
	X(__recvfrom_chk) \
	X(__sysv_signal) \
	X(__xstat) \
	X(__xstat64) \
	X(_exit) \
	X(accept) \
	X(accept4) \
	X(access) \
	X(canonicalize_file_name) \
	X(chdir) \
	X(chmod) \
	X(close) \
	X(close_range) \
	X(closedir) \
	X(closefrom) \
	X(dlopen) \
	X(dlvsym) \
	X(dup2) \
	X(dup3) \
	X(eaccess) \
	X(epoll_create) \
	X(epoll_create1) \
	X(epoll_ctl) \
	X(epoll_pwait) \
	X(epoll_pwait2) \
	X(epoll_wait) \
	X(euidaccess) \
	X(eventfd_read) \
	X(faccessat) \
	X(fdopen) \
	X(flock) \
	X(fopen) \
	X(fopen64) \
	X(freopen) \
	X(freopen64) \
	X(fseek) \
	X(fseeko) \
	X(fseeko64) \
	X(fstat) \
	X(fstat64) \
	X(fstatat) \
	X(fstatat64) \
	X(fts_children) \
	X(fts_open) \
	X(fts_read) \
	X(ftw) \
	X(get_current_dir_name) \
	X(getcwd) \
	X(getifaddrs) \
	X(getxattr) \
	X(glob) \
	X(ioctl) \
	X(kill) \
	X(lgetxattr) \
	X(listxattr) \
	X(llistxattr) \
	X(lseek) \
	X(lseek64) \
	X(lstat) \
	X(lstat64) \
	X(mlockall) \
	X(mq_receive) \
	X(msgrcv) \
	X(nftw) \
	X(open) \
	X(open64) \
	X(openat) \
	X(openat64) \
	X(opendir) \
	X(poll) \
	X(popen) \
	X(ppoll) \
	X(pread) \
	X(pread64) \
	X(pselect) \
	X(read) \
	X(readdir) \
	X(readdir64) \
	X(readlink) \
	X(readlinkat) \
	X(readv) \
	X(realpath) \
	X(recv) \
	X(recvfrom) \
	X(recvmsg) \
	X(rename) \
	X(rewind) \
	X(rewinddir) \
	X(scandir) \
	X(scandir64) \
	X(scandirat) \
	X(scandirat64) \
	X(seekdir) \
	X(select) \
	X(semop) \
	X(send) \
	X(sendto) \
	X(sigaction) \
	X(signal) \
	X(socket) \
	X(socketpair) \
	X(stat) \
	X(stat64) \
	X(statx) \
	X(syscall) \
	X(system) \
	X(unlink) \
	X(wait) \
	X(waitid) \
	X(waitpid) \
	X(write)
/* clang-format on */

struct libc {
#define X(name) __typeof__(name) *(name);
	LIBC_FUNCTIONS(X)
#undef X
};

/* Takes no lock and keeps errno. Once the library's constructors have run, it is one load. */
const struct libc *real_libc(void);

typedef void *dlsym_function(void *handle, const char *symbol);

/* Apart from the others, which it finds. */
dlsym_function *real_dlsym(void);

/* Turns a negative errno into libc's way of failing. */
long libc_result(long result);
