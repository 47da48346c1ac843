/*
 * Serves programs that find the verbs at run time, as NCCL and Python's ctypes do. A lookup through
 * a handle passes over a preloaded library, so they get our handle in place of libibverbs's, and in
 * place of any other that leads to a copy of it.
 *
 * glibc tells by the return address who is calling, for the sake of RUNPATH, $ORIGIN and RTLD_NEXT.
 * So the hooks are in dlopen_jump.S: each asks a function here for a route, and then jumps along
 * it.
 */
#include "preload/libc/libc.h"
#include "preload/libc/loader.h"

/* Returned in two registers. */
struct route {
	const void *first_argument;
	void *function;
};

struct route route_dlopen(const char *name, int flags);
struct route route_dlsym(void *handle, const char *symbol);
struct route route_dlvsym(void *handle, const char *symbol, const char *version);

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

struct route route_dlopen(const char *name, int flags)
{
	if (flags & RTLD_DEEPBIND)
		has_deepbind = true;
	if (name && names_libibverbs(name))
		name = own_object()->l_name;
	return (struct route){ name, (void *)real_libc()->dlopen };
}

/* A hook of libc's is none: whoever asks libc's handle for one wants to get past the likes of us.
 */
static bool is_our_verb(const char *symbol)
{
	return (starts_with(symbol, "ibv_") || starts_with(symbol, "_ibv_")) &&
	       object_function(own_object(), symbol);
}

/* Without @version, as dlsym(). */
static void *look_up(void *handle, const char *symbol, const char *version)
{
	return version ? real_libc()->dlvsym(handle, symbol, version) :
			 real_dlsym()(handle, symbol);
}

/* Our own handle if @handle leads to a verb of the stock library, and otherwise @handle. */
static void *choose_handle(void *handle, const char *symbol, const char *version)
{
	void *own;

	if (handle == RTLD_NEXT || !is_our_verb(symbol))
		return handle;
	/* For a caller that was loaded with RTLD_DEEPBIND, this would start at its dependencies. */
	if (handle == RTLD_DEFAULT)
		return has_deepbind ? real_libc()->dlopen(NULL, RTLD_LAZY) : handle;
	if (!object_is_libibverbs(object_at(look_up(handle, symbol, version))))
		return handle;
	own = real_libc()->dlopen(own_object()->l_name, RTLD_LAZY | RTLD_NOLOAD);
	return own && look_up(own, symbol, version) ? own : handle;
}

struct route route_dlsym(void *handle, const char *symbol)
{
	return (struct route){ choose_handle(handle, symbol, NULL), (void *)real_dlsym() };
}

struct route route_dlvsym(void *handle, const char *symbol, const char *version)
{
	return (struct route){ choose_handle(handle, symbol, version),
			       (void *)real_libc()->dlvsym };
}
