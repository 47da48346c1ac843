/*
 * A plug-in that is loaded with RTLD_DEEPBIND, and each library that comes with it, binds to its
 * own dependencies before a preloaded library. Its calls of what we stand in for are bound again
 * here; all else stays as the program asked.
 *
 * This must happen after relocation and before constructors, which may open a device. The only
 * call that an object makes at that moment is that of __gmon_start__(), from its _init().
 */
#include <errno.h>
#include <gnu/libc-version.h>

#include "preload/libc/libc.h"
#include "preload/libc/loader.h"

_Atomic bool has_deepbind;

static bool is_replaced_by_us(const void *function)
{
	const struct link_map *object = object_at(function);

	return object == object_at((void *)gnu_get_libc_version) || object == dlsym_object() ||
	       object_is_libibverbs(object);
}

/*
 * Nothing says whether an object was loaded with the flag. If it was not, its slot must go on to
 * lead to a definition ahead of ours, where the process has one.
 */
static void *choose(void *handle, const char *name, const void *bound)
{
	void *ours = object_function(own_object(), name), *nearest;

	if (!ours || bound == ours)
		return NULL;
	nearest = real_dlsym()(handle, name);
	if (nearest && !is_replaced_by_us(nearest))
		return NULL;
	return (nearest && bound == nearest) || real_dlsym()(RTLD_DEFAULT, name) == ours ? ours :
											   NULL;
}

static void rebind_plugin(const struct link_map *object)
{
	void *handle = real_libc()->dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);

	if (!handle)
		return;
	object_rebind(object, choose, handle);
	dlclose(handle);
}

void __gmon_start__(void);

HOOK void __gmon_start__(void)
{
	const struct link_map *caller;
	int saved_errno;

	if (likely(!has_deepbind))
		return;
	saved_errno = errno;
	caller = object_at(__builtin_return_address(0));
	if (caller && caller != own_object())
		rebind_plugin(caller);
	errno = saved_errno;
}
