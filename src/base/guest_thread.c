#include "base/guest_thread.h"

#include <link.h>

#include "base/clock.h"
#include "base/sys.h"

/*
 * mlockall() fills a stack, so ours are far smaller than the usual 8 MiB. This leaves room for
 * the program's exit handlers, which one of them may run.
 */
#define STACK_SIZE ((size_t)1024 * 1024)

/* glibc takes the program's thread-local variables out of each stack. */
static size_t tls_size;

static int add_tls_size(struct dl_phdr_info *module, size_t size, void *unused)
{
	for (int i = 0; i < module->dlpi_phnum; i++) {
		if (module->dlpi_phdr[i].p_type == PT_TLS)
			tls_size += module->dlpi_phdr[i].p_memsz;
	}
	return 0;
}

/* Not later, since a forked child may find the loader's lock taken. */
__attribute__((constructor(101))) static void measure_tls(void)
{
	dl_iterate_phdr(add_tls_size, NULL);
}

struct start {
	void *(*run)(void *);
	void *argument;
	_Atomic uint32_t has_begun;
};

static void *begin(void *shared)
{
	struct start *start = shared;
	void *(*run)(void *) = start->run;
	void *argument = start->argument;

	atomic_store(&start->has_begun, 1);
	futex_wake(&start->has_begun, 1);
	return run(argument);
}

static int create_with_small_stack(pthread_t *thread, struct start *start)
{
	pthread_attr_t attr;
	int error;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_SIZE + tls_size);
	error = pthread_create(thread, &attr, begin, start);
	pthread_attr_destroy(&attr);
	return error;
}

void signals_from_outside(sigset_t *set)
{
	sigfillset(set);
	sigdelset(set, SIGSEGV);
	sigdelset(set, SIGBUS);
	sigdelset(set, SIGSYS);
}

int guest_thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
	struct start start = { .run = run, .argument = argument };
	sigset_t all, saved;
	int error;

	signals_from_outside(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = create_with_small_stack(thread, &start);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (error)
		return error;
	pthread_setname_np(*thread, GUEST_THREAD_NAME);
	/*
	 * A sanitizer prepares each thread in its own allocator, which gcc 12's does not unlock in
	 * a child. A program that has no threads of its own is entitled to fork as soon as we
	 * return.
	 */
	while (!atomic_load(&start.has_begun))
		futex_wait(&start.has_begun, 0, NEVER);
	return 0;
}
