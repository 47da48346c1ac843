/*
 * What the hooks of the dynamic loader share. A sanitizer calls dlsym() before its own strcmp() and
 * malloc() are ready, so that path uses neither.
 */
#pragma once

#include <link.h>

#include "base/util.h"

/* symbols.c */

/* The loaded object that holds @address, or NULL. */
struct link_map *object_at(const void *address);
/* The entry of its dynamic section with that tag, or 0. */
size_t object_value(const struct link_map *object, ElfW(Sxword) tag);
/* The same for an entry that holds an address. */
const void *object_table(const struct link_map *object, ElfW(Sxword) tag);
/* The object's own definition of a function, in any version, or NULL. */
void *object_function(const struct link_map *object, const char *name);
/* Under any file name or SONAME. @object may be NULL. */
bool object_is_libibverbs(const struct link_map *object);

const struct link_map *own_object(void);
/* The object that defines dlsym(): libc, or libdl before glibc 2.34. */
const struct link_map *dlsym_object(void);

/* rebind.c */

/* What the import @name, which now leads to @bound, should lead to. NULL leaves it alone. */
typedef void *binding_function(void *handle, const char *name, const void *bound);

void object_rebind(const struct link_map *object, binding_function *choose, void *handle);

/* deepbind.c */

/* Whether the program has asked dlopen() for RTLD_DEEPBIND. */
extern _Atomic bool has_deepbind;
