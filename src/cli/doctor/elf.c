#include "cli/doctor/elf.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/doctor/finding.h"

/* Linux reads this much of a "#!" line. */
#define HEAD_SIZE 256
/* Above the kernel's limit for a chain of scripts, with room for an env(1) after each. */
#define MAX_INTERPRETERS 10

/* For `verbena run`, which leaves other failures to exec, and says nothing else. */
static bool is_launching;

#define say(verdict, ...) \
	(is_launching ? (verdict) != VERDICT_FAIL : finding(verdict, "program", __VA_ARGS__))
#define good(...) say(VERDICT_OK, __VA_ARGS__)
#define note(...) say(VERDICT_NOTE, __VA_ARGS__)
#define bad(...) say(VERDICT_FAIL, __VA_ARGS__)
/* It will run, but find no device. */
#define unserved(...)                                                                     \
	(is_launching ? (log_error("no adapter for this program: " __VA_ARGS__), false) : \
			bad(__VA_ARGS__))

/* The linker's name for this program's own ELF header. */
extern const Elf64_Ehdr __ehdr_start;

struct program {
	char path[PATH_MAX];
	int fd;
	struct stat status;
	union {
		char text[HEAD_SIZE + 1]; /* Zeroes follow the end of a short file. */
		Elf64_Ehdr elf;
	} head;
	char next[HEAD_SIZE + 1]; /* The program that runs this one, or "". */
};

static bool search_path(const char *name, char path[PATH_MAX])
{
	const char *directory = getenv("PATH");
	struct stat status;

	if (strchr(name, '/'))
		return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX;
	if (!directory)
		directory = "/bin:/usr/bin";
	do {
		int length = (int)strcspn(directory, ":");

		if (snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1,
			     length ? directory : ".", name) < PATH_MAX &&
		    !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK))
			return true;
		directory += length;
	} while (*directory++);
	return false;
}

/* Finds the command among the words that a "#!" line gives to env(1), or returns NULL. */
static const char *command_of_env(char **rest, bool *drops_preload)
{
	const char *word;

	while ((word = strtok_r(NULL, " \t", rest))) {
		if (!strcmp(word, "-u") || !strcmp(word, "-C")) {
			const char *value = strtok_r(NULL, " \t", rest);

			*drops_preload |= value && !strcmp(value, "LD_PRELOAD");
		} else if (word[0] == '-' || strchr(word, '=')) {
			*drops_preload |= !strcmp(word, "-i") || !strcmp(word, "-") ||
					  !strcmp(word, "--ignore-environment") ||
					  (strstr(word, "LD_PRELOAD") && !strstr(word, "${"));
		} else {
			break;
		}
	}
	return word;
}

static bool inspect_script(struct program *script)
{
	char *line = script->head.text + 2, *rest;
	const char *interpreter, *command = NULL;
	bool drops_preload = false;

	line[strcspn(line, "\n")] = '\0';
	if (strchr(line, '\r'))
		return bad("%s has a carriage return in its #! line", script->path);
	interpreter = strtok_r(line, " \t", &rest);
	if (!interpreter)
		interpreter = "/bin/sh";
	if (!strcmp(basename(interpreter), "env"))
		command = command_of_env(&rest, &drops_preload);
	if (drops_preload)
		return unserved("%s has env(1) drop LD_PRELOAD in its #! line", script->path);
	snprintf(script->next, sizeof(script->next), "%s", command ? command : interpreter);
	return good("%s is a script for %s", script->path, script->next);
}

/* Gives "" for a program that names no dynamic loader. Returns false if the file is damaged. */
static bool read_loader(const struct program *program, char loader[PATH_MAX])
{
	const Elf64_Ehdr *elf = &program->head.elf;
	Elf64_Phdr segment;

	memset(loader, 0, PATH_MAX);
	if (elf->e_phentsize != sizeof(segment) || !elf->e_phnum)
		return false;
	for (size_t i = 0; i < elf->e_phnum; i++) {
		if (pread(program->fd, &segment, sizeof(segment),
			  (off_t)(elf->e_phoff + i * sizeof(segment))) != sizeof(segment))
			return false;
		if (segment.p_type == PT_INTERP)
			return segment.p_filesz < PATH_MAX &&
			       pread(program->fd, loader, segment.p_filesz,
				     (off_t)segment.p_offset) == (ssize_t)segment.p_filesz &&
			       loader[0];
	}
	return true;
}

static bool is_glibc_loader(const char *path)
{
	return !strncmp(basename(path), "ld-linux", strlen("ld-linux"));
}

/* The loader ignores LD_PRELOAD in a program that starts with more privilege than its caller. */
static bool inspect_privileges(const struct program *program)
{
	const struct stat *status = &program->status;
	bool setuid = status->st_mode & S_ISUID;
	bool setgid = (status->st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
	bool capable = getxattr(program->path, "security.capability", NULL, 0) > 0;
	const char *what = setuid ? "is setuid" : setgid ? "is setgid" : "has file capabilities";
	struct statvfs mount;

	if (!(setuid || setgid || capable) ||
	    (!statvfs(program->path, &mount) && mount.f_flag & ST_NOSUID))
		return true;
	if ((setuid && status->st_uid != getuid()) || (setgid && status->st_gid != getgid()) ||
	    (capable && getuid() != 0))
		return unserved("%s %s, so the loader ignores LD_PRELOAD; run a plain copy of it",
				program->path, what);
	return note("%s %s: it gains you nothing, but other users would get no adapter",
		    program->path, what);
}

static bool inspect_elf(const struct program *program)
{
	const Elf64_Ehdr *elf = &program->head.elf;
	const char *path = program->path;
	char loader[PATH_MAX];

	if (program->status.st_size < (off_t)sizeof(*elf))
		return bad("%s is a damaged ELF file", path);
	if (elf->e_ident[EI_CLASS] != ELFCLASS64)
		return unserved("%s is for a 32-bit architecture, and the library is 64-bit", path);
	if (elf->e_ident[EI_DATA] != __ehdr_start.e_ident[EI_DATA] ||
	    elf->e_machine != __ehdr_start.e_machine)
		return unserved(
			"%s is for another architecture: ELF machine %u, and the library is "
			"for %u",
			path, elf->e_machine, __ehdr_start.e_machine);
	if (elf->e_type != ET_EXEC && elf->e_type != ET_DYN)
		return bad("%s is an ELF file, but no program", path);
	if (!read_loader(program, loader))
		return bad("%s is a damaged ELF file", path);
	if (!loader[0] && is_glibc_loader(path))
		return good("%s is glibc's dynamic loader", path);
	if (!loader[0] && !elf->e_entry)
		return bad("%s is a library; name the program that uses it", path);
	if (!loader[0])
		return unserved(
			"%s is statically linked, so it loads no library; link it dynamically",
			path);
	if (!is_glibc_loader(loader))
		return unserved("%s uses another C library than glibc: its loader is %s", path,
				loader);
	if (access(loader, X_OK))
		return bad("%s needs the loader %s: %s", path, loader, strerror(errno));
	return inspect_privileges(program) &&
	       good("%s is dynamically linked with glibc, and can be served", path);
}

static bool inspect_contents(struct program *program)
{
	ssize_t size = sys_read(program->fd, program->head.text, HEAD_SIZE);

	if (size < 0)
		return bad("cannot read %s: %s", program->path, strerror((int)-size));
	if (!memcmp(program->head.text, ELFMAG, SELFMAG))
		return inspect_elf(program);
	if (!memcmp(program->head.text, "#!", 2))
		return inspect_script(program);
	if (memchr(program->head.text, '\0', (size_t)size))
		return bad("%s is neither an ELF program nor a script", program->path);
	snprintf(program->next, sizeof(program->next), "/bin/sh");
	return good("%s has no #! line, so it is a script for /bin/sh", program->path);
}

static bool inspect_file(struct program *program)
{
	const char *path = program->path;
	bool servable;

	if (stat(path, &program->status))
		return bad("cannot find %s: %s", path, strerror(errno));
	if (!S_ISREG(program->status.st_mode))
		return bad("%s is not a regular file", path);
	if (access(path, X_OK))
		return bad("%s is not executable", path);
	program->fd = sys_open(path, O_RDONLY);
	if (program->fd < 0)
		return inspect_privileges(program) &&
		       note("cannot read %s, so how it is linked is unknown: %s", path,
			    strerror(-program->fd));
	servable = inspect_contents(program);
	sys_close(program->fd);
	return servable;
}

bool inspect_program(const char *name)
{
	char interpreter[HEAD_SIZE + 1];

	for (int depth = 0; depth <= MAX_INTERPRETERS; depth++) {
		struct program program;

		memset(&program, 0, sizeof(program));
		if (!search_path(name, program.path))
			return bad("cannot find '%.500s' in $PATH", name);
		if (!inspect_file(&program))
			return false;
		if (!program.next[0])
			return true;
		name = memcpy(interpreter, program.next, sizeof(interpreter));
	}
	return bad("its interpreters are nested more than %d deep", MAX_INTERPRETERS);
}

void warn_if_unserved(const char *name)
{
	is_launching = true;
	inspect_program(name);
	is_launching = false;
}
