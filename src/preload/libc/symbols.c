/* Reads the dynamic symbols of loaded objects, for the hooks that cannot ask dlsym(). */
#include <dlfcn.h>

#include "preload/libc/loader.h"

/* DT_GNU_HASH. The words of the Bloom filter are followed by the buckets, and then the chains. */
struct gnu_hash {
	uint32_t bucket_count, first_symbol, bloom_count, bloom_shift;
	ElfW(Addr) bloom[];
};

struct link_map *object_at(const void *address)
{
	void *object;
	Dl_info info;

	return dladdr1(address, &info, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

size_t object_value(const struct link_map *object, ElfW(Sxword) tag)
{
	for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	}
	return 0;
}

/* The loader has added the base already, unless the dynamic section is read-only. */
const void *object_table(const struct link_map *object, ElfW(Sxword) tag)
{
	size_t address = object_value(object, tag);

	return u64_to_ptr(address && address < object->l_addr ? object->l_addr + address : address);
}

static uint32_t hash_name(const char *name)
{
	uint32_t hash = 5381;

	for (; *name; name++)
		hash = hash * 33 + (uint8_t)*name;
	return hash;
}

static bool names_match(const char *a, const char *b)
{
	while (*a && *a == *b) {
		a++;
		b++;
	}
	return *a == *b;
}

void *object_function(const struct link_map *object, const char *name)
{
	const struct gnu_hash *table = object_table(object, DT_GNU_HASH);
	const ElfW(Sym) *symbols = object_table(object, DT_SYMTAB);
	const char *names = object_table(object, DT_STRTAB);
	const uint32_t *buckets, *chains;

	if (!table || !table->bucket_count)
		return NULL;
	buckets = (const uint32_t *)&table->bloom[table->bloom_count];
	chains = buckets + table->bucket_count;
	for (uint32_t i = buckets[hash_name(name) % table->bucket_count]; i; i++) {
		const ElfW(Sym) *symbol = &symbols[i];

		if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
		    names_match(names + symbol->st_name, name))
			return u64_to_ptr(object->l_addr + symbol->st_value);
		if (chains[i - table->first_symbol] & 1)
			break;
	}
	return NULL;
}

/* Only libibverbs defines what its providers call. A library of wrappers for the verbs does not. */
bool object_is_libibverbs(const struct link_map *object)
{
	return object && object_function(object, "ibv_cmd_alloc_pd");
}

const struct link_map *own_object(void)
{
	static const struct link_map *_Atomic object;

	if (!object)
		object = object_at((void *)own_object);
	return object;
}

const struct link_map *dlsym_object(void)
{
	return object_at((void *)dladdr1);
}
