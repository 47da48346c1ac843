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
#include <sys/mman.h>

#include "base/sys.h"
#include "preload/libc/libc.h"
#include "preload/libc/loader.h"

#if defined(__x86_64__)
#define RELOCATION(name) R_X86_64_##name
#define ABSOLUTE R_X86_64_64
#else
#define RELOCATION(name) R_AARCH64_##name
#define ABSOLUTE R_AARCH64_ABS64
#endif

_Atomic bool has_deepbind;

struct plugin {
	const struct link_map *object;
	void *handle;
	const ElfW(Phdr) * segments;
	size_t segment_count;
};

static int find_segments(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct plugin *plugin = argument;

	if (info->dlpi_name != plugin->object->l_name)
		return 0;
	plugin->segments = info->dlpi_phdr;
	plugin->segment_count = info->dlpi_phnum;
	return 1;
}

/* Leaves a slot in code alone. The loader has made the whole pages of PT_GNU_RELRO read-only. */
static void store(const struct plugin *plugin, void **slot, void *function)
{
	size_t page_size = (size_t)getpagesize(), page = (uintptr_t)slot & ~(page_size - 1);
	bool is_data = false, is_protected = false;

	for (size_t i = 0; i < plugin->segment_count; i++) {
		const ElfW(Phdr) *segment = &plugin->segments[i];
		size_t start = plugin->object->l_addr + segment->p_vaddr;

		if (!range_within((uintptr_t)slot, sizeof(*slot), start, segment->p_memsz))
			continue;
		is_data |= segment->p_type == PT_LOAD && segment->p_flags & PF_W;
		is_protected |= segment->p_type == PT_GNU_RELRO &&
				page + page_size <= start + segment->p_memsz;
	}
	if (!is_data ||
	    (is_protected && sys_call(mprotect, page, page_size, PROT_READ | PROT_WRITE)))
		return;
	*slot = function;
	if (is_protected)
		sys_call(mprotect, page, page_size, PROT_READ);
}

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
static void rebind(const struct plugin *plugin, void **slot, const char *name)
{
	void *ours = object_function(own_object(), name), *nearest;

	if (!ours || *slot == ours)
		return;
	nearest = real_dlsym()(plugin->handle, name);
	if (nearest && !is_replaced_by_us(nearest))
		return;
	if ((nearest && *slot == nearest) || real_dlsym()(RTLD_DEFAULT, name) == ours)
		store(plugin, slot, ours);
}

static void rebind_table(const struct plugin *plugin, ElfW(Sxword) table_tag, ElfW(Sxword) size_tag)
{
	const struct link_map *object = plugin->object;
	const ElfW(Rela) *table = object_table(object, table_tag);
	const ElfW(Sym) *symbols = object_table(object, DT_SYMTAB);
	const char *names = object_table(object, DT_STRTAB);
	size_t count = object_value(object, size_tag) / sizeof(*table);

	for (size_t i = 0; i < count; i++) {
		size_t type = ELF64_R_TYPE(table[i].r_info);

		if (type == RELOCATION(JUMP_SLOT) || type == RELOCATION(GLOB_DAT) ||
		    (type == ABSOLUTE && !table[i].r_addend))
			rebind(plugin, u64_to_ptr(object->l_addr + table[i].r_offset),
			       names + symbols[ELF64_R_SYM(table[i].r_info)].st_name);
	}
}

static void rebind_object(const struct link_map *object)
{
	struct plugin plugin = { .object = object };

	plugin.handle = real_libc()->dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
	if (!plugin.handle)
		return;
	dl_iterate_phdr(find_segments, &plugin);
	rebind_table(&plugin, DT_RELA, DT_RELASZ);
	rebind_table(&plugin, DT_JMPREL, DT_PLTRELSZ);
	dlclose(plugin.handle);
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
		rebind_object(caller);
	errno = saved_errno;
}
