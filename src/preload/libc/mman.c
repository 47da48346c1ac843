/*
 * libc's allocator reaches the kernel through the same functions as the program, but not by their
 * names, so the functions themselves are redirected. UCX, libfabric and Open MPI do that too.
 * Theirs prevail, whether they come before ours or after, and end in syscall(), which is hooked by
 * name. So a cache learns of a change first, and we see it last.
 */
#include "preload/libc/mman.h"

#include <gnu/lib-names.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"
#include "device/memory/monitor.h"
#include "preload/libc/libc.h"
#include "preload/libc/redirect.h"

/* libc's copy of the break, and two symbols of the linker's that enclose this library's code. */
extern void *__curbrk;
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char _DYNAMIC[] __attribute__((visibility("hidden")));

static bool is_own_code(const void *address)
{
	return (uintptr_t)address >= (uintptr_t)__ehdr_start &&
	       (uintptr_t)address < (uintptr_t)_DYNAMIC;
}

static long pass_on(long number, const long *a)
{
	return real_libc()->syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

HOOK long syscall(long number, ...)
{
	long a[SYSCALL_ARGUMENTS];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(list, long);
	va_end(list);
	if (!monitor_wants(number))
		return pass_on(number, a);
	if (is_own_code(__builtin_return_address(0)))
		return monitor_own_result(number, a, pass_on(number, a));
	return libc_result(monitor_call(number, a));
}

/* Most of the functions take what their system call does, and return an int or a pointer. */
#define REPLACEMENT(name)                                                                   \
	static long replace_##name(long a, long b, long c, long d, long e, long f)          \
	{                                                                                   \
		return libc_result(monitor_call(SYS_##name, (long[]){ a, b, c, d, e, f })); \
	}

REPLACEMENT(fallocate)
REPLACEMENT(ftruncate)
#ifndef HAS_THREAD_SANITIZER
REPLACEMENT(madvise)
#endif
REPLACEMENT(munmap)
REPLACEMENT(shmat)
REPLACEMENT(shmdt)
REPLACEMENT(truncate)

/* The kernel takes these ints as longs, and the upper half of a register may hold anything. */

static long replace_mmap(long address, long length, int protection, int flags, int fd, long offset)
{
	return libc_result(
		monitor_call(SYS_mmap, (long[]){ address, length, protection, flags, fd, offset }));
}

static long replace_mprotect(long address, long length, int protection)
{
	return libc_result(monitor_call(SYS_mprotect,
					(long[SYSCALL_ARGUMENTS]){ address, length, protection }));
}

static long replace_pkey_mprotect(long address, long length, int protection, int key)
{
	return libc_result(
		monitor_call(key == -1 ? SYS_mprotect : SYS_pkey_mprotect,
			     (long[SYSCALL_ARGUMENTS]){ address, length, protection, key }));
}

static long replace_mremap(long address, long old_length, long length, int flags, long target)
{
	if (!(flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)))
		target = 0;
	return libc_result(
		monitor_call(SYS_mremap, (long[SYSCALL_ARGUMENTS]){ address, old_length, length,
								    flags, target }));
}

static long replace_brk(uintptr_t wanted)
{
	uintptr_t end = monitor_call(SYS_brk, (long[SYSCALL_ARGUMENTS]){ (long)wanted });

	__curbrk = u64_to_ptr(end);
	return libc_result(end < wanted ? -ENOMEM : 0);
}

/*
 * UCX's brk() and sbrk() alone enter the kernel without syscall(), so these two go in front of
 * them. They find the break already moved, and repeat that to no effect.
 */

static void *_Atomic next_brk, *_Atomic next_sbrk;

static int precede_brk(void *wanted)
{
	if (monitor_wants(SYS_brk))
		monitor_call(SYS_brk, (long[SYSCALL_ARGUMENTS]){ (long)wanted });
	return ((__typeof__(brk) *)next_brk)(wanted);
}

static void *precede_sbrk(intptr_t increment)
{
	if (increment && __curbrk && monitor_wants(SYS_brk))
		monitor_call(SYS_brk, (long[SYSCALL_ARGUMENTS]){ (long)__curbrk + increment });
	return ((__typeof__(sbrk) *)next_sbrk)(increment);
}

static struct redirection {
	const char *name;
	const void *replacement;
	void *_Atomic *next; /* If not NULL, this is to precede another's jump, and call that. */
	void *_Atomic function; /* NULL if it cannot be redirected. */
} redirections[] = {
	{ "brk", replace_brk, NULL, NULL },
	{ "brk", precede_brk, &next_brk, NULL },
	{ "fallocate", replace_fallocate, NULL, NULL },
	{ "ftruncate", replace_ftruncate, NULL, NULL },
#ifndef HAS_THREAD_SANITIZER /* libc calls this for a thread that the sanitizer has forgotten. */
	{ "madvise", replace_madvise, NULL, NULL },
#endif
	{ "mmap", replace_mmap, NULL, NULL },
	{ "mprotect", replace_mprotect, NULL, NULL },
	{ "mremap", replace_mremap, NULL, NULL },
	{ "munmap", replace_munmap, NULL, NULL },
	{ "pkey_mprotect", replace_pkey_mprotect, NULL, NULL },
	{ "sbrk", precede_sbrk, &next_sbrk, NULL },
	{ "shmat", replace_shmat, NULL, NULL },
	{ "shmdt", replace_shmdt, NULL, NULL },
	{ "truncate", replace_truncate, NULL, NULL },
};

static void find_functions(void)
{
	void *libc = real_libc()->dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);

	for (size_t i = 0; libc && i < ARRAY_SIZE(redirections); i++)
		redirections[i].function = real_dlsym()(libc, redirections[i].name);
}

static bool is_wanted(const struct redirection *redirection)
{
	const void *function = redirection->function, *target;

	if (!function)
		return false;
	if (!redirection->next)
		return !redirect_is_present(function);
	target = redirect_target(function);
	return target && !is_own_code(target);
}

static void install(struct redirection *redirection)
{
	int error;

	if (redirection->next)
		*redirection->next = redirect_target(redirection->function);
	error = redirect(redirection->function, redirection->replacement);
	if (error) {
		redirection->function = NULL;
		log_reason("cannot watch %s(): %s; regions lose the pages that it gives up",
			   redirection->name, strerrordesc_np(-error));
	}
}

void mman_hooks_install(void)
{
	/* Two functions may share a page, which one thread must not protect under another. */
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_functions);
	for (size_t i = 0; i < ARRAY_SIZE(redirections); i++) {
		if (likely(!is_wanted(&redirections[i])))
			continue;
		pthread_mutex_lock(&lock);
		if (is_wanted(&redirections[i]))
			install(&redirections[i]);
		pthread_mutex_unlock(&lock);
	}
}
