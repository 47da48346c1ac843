/* Points the imports of a loaded object at other functions. */
#include <sys/mman.h>

#include "base/sys.h"
#include "preload/libc/loader.h"

#if defined(__x86_64__)
#define RELOCATION(name) R_X86_64_##name
#define ABSOLUTE R_X86_64_64
#else
#define RELOCATION(name) R_AARCH64_##name
#define ABSOLUTE R_AARCH64_ABS64
#endif

struct rebinding {
	const struct link_map *object;
	binding_function *choose;
	void *handle;
	const ElfW(Phdr) * segments;
	size_t segment_count;
};

static int find_segments(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct rebinding *rebinding = argument;

	if (info->dlpi_name != rebinding->object->l_name)
		return 0;
	rebinding->segments = info->dlpi_phdr;
	rebinding->segment_count = info->dlpi_phnum;
	return 1;
}

/* Leaves a slot in code alone. The loader has made the whole pages of PT_GNU_RELRO read-only. */
static void store(const struct rebinding *rebinding, void **slot, void *function)
{
	size_t page_size = (size_t)getpagesize(), page = (uintptr_t)slot & ~(page_size - 1);
	bool is_data = false, is_protected = false;

	for (size_t i = 0; i < rebinding->segment_count; i++) {
		const ElfW(Phdr) *segment = &rebinding->segments[i];
		size_t start = rebinding->object->l_addr + segment->p_vaddr;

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

static void rebind_table(const struct rebinding *rebinding, ElfW(Sxword) table_tag,
			 ElfW(Sxword) size_tag)
{
	const struct link_map *object = rebinding->object;
	const ElfW(Rela) *table = object_table(object, table_tag);
	const ElfW(Sym) *symbols = object_table(object, DT_SYMTAB);
	const char *names = object_table(object, DT_STRTAB);
	size_t count = object_value(object, size_tag) / sizeof(*table);

	for (size_t i = 0; i < count; i++) {
		const char *name = names + symbols[ELF64_R_SYM(table[i].r_info)].st_name;
		void **slot = u64_to_ptr(object->l_addr + table[i].r_offset), *function;
		size_t type = ELF64_R_TYPE(table[i].r_info);

		if (type != RELOCATION(JUMP_SLOT) && type != RELOCATION(GLOB_DAT) &&
		    (type != ABSOLUTE || table[i].r_addend))
			continue;
		function = rebinding->choose(rebinding->handle, name, *slot);
		if (function)
			store(rebinding, slot, function);
	}
}

void object_rebind(const struct link_map *object, binding_function *choose, void *handle)
{
	struct rebinding rebinding = { .object = object, .choose = choose, .handle = handle };

	dl_iterate_phdr(find_segments, &rebinding);
	rebind_table(&rebinding, DT_RELA, DT_RELASZ);
	rebind_table(&rebinding, DT_JMPREL, DT_PLTRELSZ);
}
