/*
 * Serves programs that load libibverbs at run time, as NCCL does: a lookup through its handle
 * would pass over a preloaded library, so they get our handle instead.
 *
 * glibc tells by the return address who is calling dlopen() or dlvsym(), for the sake of RUNPATH,
 * $ORIGIN and RTLD_NEXT. So the hooks are in loader_jump.S: each asks a function here for a route,
 * and then jumps along it.
 */
#include "preload/libc/libc.h"

/* Returned in two registers. */
struct route {
	const void *first_argument;
	void *function;
};

struct route route_dlopen(const char *name);
struct route route_dlvsym(void *handle, const char *symbol, const char *version);

/* Not strncmp(): a sanitizer calls dlvsym() while its own version of that is not ready. */
static bool starts_with(const char *text, const char *prefix)
{
	while (*prefix && *text == *prefix) {
		text++;
		prefix++;
	}
	return !*prefix;
}

static bool names_libibverbs(const char *path)
{
	const char *name = path;

	for (; *path; path++) {
		if (*path == '/')
			name = path + 1;
	}
	return starts_with(name, "libibverbs.so");
}

static const char *own_path(void)
{
	Dl_info info;

	return dladdr((void *)own_path, &info) ? info.dli_fname : NULL;
}

struct route route_dlopen(const char *name)
{
	if (name && names_libibverbs(name))
		name = own_path();
	return (struct route){ name, (void *)real_libc()->dlopen };
}

/* This catches a handle to the stock library that came from a dlopen() which we did not see. */
struct route route_dlvsym(void *handle, const char *symbol, const char *version)
{
	const struct libc *libc = real_libc();

	if (handle != RTLD_DEFAULT && handle != RTLD_NEXT && starts_with(version, "IBVERBS_1.") &&
	    libc->dlvsym(handle, symbol, version)) {
		void *own = libc->dlopen(own_path(), RTLD_LAZY | RTLD_NOLOAD);

		if (own && libc->dlvsym(own, symbol, version))
			handle = own;
	}
	return (struct route){ handle, (void *)libc->dlvsym };
}

/* gcc's AddressSanitizer refuses to start behind a preloaded library, unless it is told this. */
const char *__asan_default_options(void);

HOOK const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}

/*
 * gcc's ThreadSanitizer sees our copies but not our lock, and would report them as the program's
 * races. An adapter's DMA is invisible to it too. A library that is built with it hides nothing.
 */
#ifndef HAS_THREAD_SANITIZER
const char *__tsan_default_suppressions(void);

HOOK const char *__tsan_default_suppressions(void)
{
	return "called_from_lib:libverbena.so\n";
}
#endif
