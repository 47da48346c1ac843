/*
 * Living beside a program's sanitizer. It intercepts libc's memcpy() and the like, and so would see
 * our copies, but neither our locks nor our stores: a race to ThreadSanitizer, uninitialised bytes
 * to MemorySanitizer. An adapter's work is invisible to it, so our imports go straight to libc.
 */
#include <gnu/lib-names.h>
#include <stdlib.h>
#include <string.h>

#include "preload/libc/libc.h"
#include "preload/libc/loader.h"

/* gcc's AddressSanitizer refuses to start behind a preloaded library, unless it is told this. */
const char *__asan_default_options(void);

HOOK const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}

/* A library that is built with a sanitizer hides nothing. */
#ifndef IS_SANITIZED

__attribute__((weak, visibility("default"))) void __sanitizer_print_stack_trace(void);

/* These read and write only their arguments. The sanitizer must see allocations and threads. */
static bool is_hidden(const char *name)
{
	static const char *const prefixes[] = {
		"mem",	     "stp",   "str",	       "inet_",	 "snprintf",
		"vsnprintf", "qsort", "clock_gettime", "getenv", "recv",
	};

	name += strspn(name, "_");
	if (strstr(name, "dup") || strstr(name, "align"))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	}
	return false;
}

/* MemorySanitizer takes what calloc() returns as initialised, and sees none of our stores to it. */
static void *allocate_initialised(size_t size)
{
	return calloc(1, size);
}

static void *choose(void *libc, const char *name, const void *bound)
{
	if (!strcmp(name, "malloc"))
		return allocate_initialised;
	return is_hidden(name) ? real_dlsym()(libc, name) : NULL;
}

__attribute__((constructor)) static void hide_from_sanitizer(void)
{
	if (__sanitizer_print_stack_trace)
		object_rebind(own_object(), choose,
			      real_libc()->dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD));
}

#endif
