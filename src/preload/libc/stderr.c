/* A program that reopens its stderr wants its findings there too, as after dup2(). */
#include "check/report/delivery.h"
#include "preload/libc/libc.h"

static FILE *reopened(FILE *stream)
{
	if (stream && stream == stderr)
		delivery_follow_stderr();
	return stream;
}

HOOK FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	return reopened(real_libc()->freopen(path, mode, stream));
}

HOOK FILE *freopen64(const char *path, const char *mode, FILE *stream)
{
	return reopened(real_libc()->freopen64(path, mode, stream));
}
