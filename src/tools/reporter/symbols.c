#include "tools/reporter/symbols.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_MODULES 64

static struct module {
	struct module *next;
	struct stat status; /* All zeroes if there is no such file. */
	Dwfl *session;
	Dwfl_Module *dwfl; /* NULL if the file cannot be read. */
	char path[];
} * modules;

/* Each file has a session of its own, in which its addresses are those that it was linked for. */
static void open_module(struct module *module)
{
	static const Dwfl_Callbacks callbacks = {
		.find_elf = dwfl_build_id_find_elf,
		.find_debuginfo = dwfl_standard_find_debuginfo,
	};
	const char *path = module->path;

	if (stat(path, &module->status) || !S_ISREG(module->status.st_mode) ||
	    !(module->session = dwfl_begin(&callbacks)))
		return;
	module->dwfl = dwfl_report_elf(module->session, path, path, -1, 0, true);
	dwfl_report_end(module->session, NULL, NULL);
}

static Dwfl_Module *find_module(const char *path)
{
	struct module *module = modules;

	while (module && strcmp(module->path, path) != 0)
		module = module->next;
	if (module)
		return module->dwfl;
	module = calloc(1, sizeof(*module) + strlen(path) + 1);
	if (!module)
		return NULL;
	memcpy(module->path, path, strlen(path) + 1);
	open_module(module);
	module->next = modules;
	modules = module;
	return module->dwfl;
}

static bool has_changed(const struct module *module)
{
	struct stat status = { 0 };

	stat(module->path, &status);
	return status.st_ino != module->status.st_ino ||
	       status.st_ctim.tv_sec != module->status.st_ctim.tv_sec ||
	       status.st_ctim.tv_nsec != module->status.st_ctim.tv_nsec;
}

void symbols_refresh(void)
{
	int kept = 0;

	for (struct module **link = &modules, *module; (module = *link);) {
		if (kept < MAX_MODULES && !has_changed(module)) {
			kept++;
			link = &module->next;
			continue;
		}
		*link = module->next;
		dwfl_end(module->session);
		free(module);
	}
}

/* A machine that runs C++ programs has their run-time library, and with it a demangler. */
static const char *demangle(const char *name)
{
	char *(*demangler)(const char *name, char *buffer, size_t *size, int *status) = NULL;
	void *library =
		name && !strncmp(name, "_Z", 2) ? dlopen("libstdc++.so.6", RTLD_LAZY) : NULL;
	char *plain, *end;

	if (library)
		demangler = dlsym(library, "__cxa_demangle");
	plain = demangler ? demangler(name, NULL, NULL, NULL) : NULL;
	if (!plain)
		return name;
	/* The parameters would only get in a suppression's way. */
	end = strrchr(plain, ')');
	for (int depth = 0; end && end > plain; end--) {
		depth += (*end == ')') - (*end == '(');
		if (!depth) {
			*end = '\0';
			break;
		}
	}
	return plain;
}

static const char *name_of(Dwarf_Die *function)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));

	return name && !strncmp(name, "_Z", 2) ? demangle(name) : dwarf_diename(function);
}

static void add_place(struct trace *trace, const struct place *place)
{
	/* The inline verbs of the header are the call itself. */
	bool is_verb = !trace->count && place->file && strstr(place->file, "/infiniband/verbs.h");

	if (!is_verb && trace->count < MAX_PLACES)
		trace->places[trace->count++] = *place;
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned int name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;

	dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
	return value;
}

/* clang writes no index of addresses, without which libdw finds no unit. */
static Dwarf_Die *find_unit(Dwfl_Module *module, Dwarf_Addr address, Dwarf_Addr *bias)
{
	Dwarf_Die *unit = dwfl_module_addrdie(module, address, bias);

	if (unit && dwarf_haspc(unit, address - *bias) > 0)
		return unit;
	for (unit = NULL; (unit = dwfl_module_nextcu(module, unit, bias));) {
		if (dwarf_haspc(unit, address - *bias) > 0)
			break;
	}
	return unit;
}

/*
 * Adds a place for each function that is inlined at @address, and moves @place out to their caller.
 */
static void add_inlined(struct trace *trace, struct place *place, Dwarf_Die *unit,
			Dwarf_Addr address)
{
	Dwarf_Die *innermost = NULL, *scopes = NULL;
	int count = dwarf_getscopes(unit, address, &innermost);
	Dwarf_Files *files = NULL;

	count = count > 0 ? dwarf_getscopes_die(innermost, &scopes) : 0;
	dwarf_getsrcfiles(unit, &files, NULL);
	for (int i = 0; i < count; i++) {
		struct place inner = *place;

		if (dwarf_tag(&scopes[i]) == DW_TAG_subprogram) {
			if (!place->function || !strstr(place->function, "::"))
				place->function = name_of(&scopes[i]) ?: place->function;
			break;
		}
		if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
			continue;
		inner.function = name_of(&scopes[i]);
		add_place(trace, &inner);
		place->file =
			dwarf_filesrc(files, number_of(&scopes[i], DW_AT_call_file), NULL, NULL);
		place->line = (int)number_of(&scopes[i], DW_AT_call_line);
	}
	free(innermost);
	free(scopes);
}

static bool is_libc(const char *path)
{
	return !strncmp(basename(path), "libc.so", strlen("libc.so"));
}

static void add_frame(struct trace *trace, const char *path, uint64_t return_address)
{
	struct place place = { .module = path, .address = return_address };
	/*
	 * Its debugging information, if that is installed, takes longer to read than all the rest.
	 */
	Dwfl_Module *module = is_libc(path) ? NULL : find_module(path);
	Dwarf_Addr address = return_address - 1, bias = 0;
	Dwarf_Die *unit = module ? find_unit(module, address, &bias) : NULL;
	GElf_Off offset = 0;
	GElf_Sym symbol;

	if (module)
		place.function =
			dwfl_module_addrinfo(module, address, &offset, &symbol, NULL, NULL, NULL);
	place.function =
		place.function && offset < symbol.st_size ? demangle(place.function) : NULL;
	if (unit) {
		Dwarf_Line *line = dwarf_getsrc_die(unit, address - bias);

		place.file = dwarf_linesrc(line, NULL, NULL);
		dwarf_lineno(line, &place.line);
		add_inlined(trace, &place, unit, address - bias);
	}
	add_place(trace, &place);
}

void symbols_resolve(struct trace *trace, const struct report *report, uint32_t index)
{
	const struct report_stack *stack = &report->stacks[index];
	uint32_t depth = stack->depth;

	/* Every stack ends in libc's start of a thread, or in that of a program and _start(). */
	if (depth > 2 && is_libc(report_module(report, stack->frames[depth - 2])))
		depth--;
	while (depth > 1 && is_libc(report_module(report, stack->frames[depth - 1])))
		depth--;
	trace->stack = stack;
	trace->count = 0;
	for (uint32_t i = 0; i < depth; i++)
		add_frame(trace, report_module(report, stack->frames[i]), stack->frames[i].address);
}
