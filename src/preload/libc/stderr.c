/* A program that points its stderr elsewhere on purpose wants its findings there too. */
#include "check/report/delivery.h"
#include "preload/libc/epoll.h"
#include "preload/libc/fd_table.h"
#include "preload/libc/libc.h"

static int duplicated(int fd)
{
	descriptors_note_change();
	epoll_forget(fd);
	if (fd == STDERR_FILENO)
		delivery_follow_stderr();
	return fd;
}

static FILE *reopened(FILE *stream)
{
	if (stream && stream == stderr)
		delivery_follow_stderr();
	return stream;
}

HOOK int dup2(int from, int to)
{
	return duplicated(real_libc()->dup2(from, to));
}

HOOK int dup3(int from, int to, int flags)
{
	return duplicated(real_libc()->dup3(from, to, flags));
}

HOOK FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	return reopened(real_libc()->freopen(path, mode, stream));
}

HOOK FILE *freopen64(const char *path, const char *mode, FILE *stream)
{
	return reopened(real_libc()->freopen64(path, mode, stream));
}
