/*
 * A preloaded library that counts allocations, and fails them on request: those from the heap,
 * mappings and threads. Only Verbena's own fail, since libc and librdmacm are not under test.
 */
#include "scarcity.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

#define HOOK __attribute__((visibility("default")))

#define NEXT(name)                                                          \
	__extension__({                                                     \
		static __typeof__(name) *next;                              \
                                                                            \
		if (!next)                                                  \
			next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
		next;                                                       \
	})

#define IS_REFUSED() is_refused(__builtin_return_address(0))

static struct scarcity *shared;

static void map_shared(void)
{
	const char *path = getenv(SCARCITY_FILE);
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

	if (fd >= 0) {
		shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		close(fd);
	}
}

/* The test calls this once it has made the file. */
HOOK struct scarcity *scarcity_attach(void);

HOOK struct scarcity *scarcity_attach(void)
{
	map_shared();
	return shared;
}

__attribute__((constructor)) static void start(void)
{
	map_shared();
}

static bool is_refused(const void *caller)
{
	Dl_info module;

	if (!shared || shared->victim != getpid() || !dladdr(caller, &module) ||
	    !strstr(basename(module.dli_fname), "verbena") || shared->allowance-- > 0)
		return false;
	errno = ENOMEM;
	return true;
}

static void *count(void *block, long change)
{
	if (block && shared && shared->agent == getpid())
		shared->agent_blocks += change;
	return block;
}

HOOK void *malloc(size_t size)
{
	return IS_REFUSED() ? NULL : count(NEXT(malloc)(size), 1);
}

HOOK void *calloc(size_t number, size_t size)
{
	return IS_REFUSED() ? NULL : count(NEXT(calloc)(number, size), 1);
}

HOOK void *aligned_alloc(size_t alignment, size_t size)
{
	return IS_REFUSED() ? NULL : count(NEXT(aligned_alloc)(alignment, size), 1);
}

HOOK int posix_memalign(void **block, size_t alignment, size_t size)
{
	int error = IS_REFUSED() ? ENOMEM : NEXT(posix_memalign)(block, alignment, size);

	count(error ? NULL : *block, 1);
	return error;
}

HOOK void *realloc(void *block, size_t size)
{
	return IS_REFUSED() ? NULL : count(NEXT(realloc)(block, size), !block);
}

HOOK void free(void *block)
{
	/* dlsym() frees an old error's text, also while it is looking for free(). */
	static _Thread_local __attribute__((tls_model("initial-exec"))) volatile bool is_inside;

	if (is_inside)
		return;
	is_inside = true;
	NEXT(free)(count(block, -1));
	is_inside = false;
}

HOOK int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
			void *argument)
{
	return IS_REFUSED() ? EAGAIN : NEXT(pthread_create)(thread, attributes, run, argument);
}

HOOK long syscall(long number, ...)
{
	va_list list;
	long a[6], result;

	va_start(list, number);
	for (size_t i = 0; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(list, long);
	va_end(list);
	if ((number == SYS_mmap || number == SYS_memfd_create) && IS_REFUSED())
		return -1;
	result = NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (result != -1 && (number == SYS_mmap || number == SYS_munmap))
		count(a, number == SYS_mmap ? 1 : -1);
	return result;
}
