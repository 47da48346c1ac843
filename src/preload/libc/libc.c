#include "preload/libc/libc.h"

#include <errno.h>
#include <stdatomic.h>

#include "preload/libc/loader.h"

static struct libc functions;
static atomic_bool bound;

/* By its name we would reach our own hook, so libc's is taken from its table of symbols. */
dlsym_function *real_dlsym(void)
{
	static dlsym_function *_Atomic next;

	if (unlikely(!next)) {
		dlsym_function *libc_dlsym = object_function(dlsym_object(), "dlsym");

		next = libc_dlsym(RTLD_NEXT, "dlsym");
	}
	return next;
}

/*
 * Binding at load spares a signal handler the call of dlsym(). Other libraries' constructors may
 * reach a hook earlier; threads that race here store the same values.
 */
__attribute__((constructor)) static void bind_functions(void)
{
	int saved_errno = errno;

	if (atomic_load_explicit(&bound, memory_order_acquire))
		return;
#define X(name) functions.name = (__typeof__(name) *)real_dlsym()(RTLD_NEXT, #name);
	LIBC_FUNCTIONS(X)
#undef X
#ifdef __x86_64__
	/* Before glibc 2.36, dlsym() finds an old nftw() that ignores FTW_ACTIONRETVAL. */
	functions.nftw = functions.dlvsym(RTLD_NEXT, "nftw", "GLIBC_2.3.3");
#endif
	/* Pairs with the acquire loads in this file. */
	atomic_store_explicit(&bound, true, memory_order_release);
	errno = saved_errno;
}

const struct libc *real_libc(void)
{
	if (unlikely(!atomic_load_explicit(&bound, memory_order_acquire)))
		bind_functions();
	return &functions;
}

long libc_result(long result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}
