/*
 * Registered pages can go in ways that no hook sees, as when another process truncates their file.
 * So our handler stands in for the program's action on SIGSEGV and SIGBUS, with the same mask and
 * flags, and carries that action out for every signal that is not a copy's fault. The program sets
 * and gets its actions as if we were not there.
 */
#include "preload/libc/fault_handler.h"

#include <pthread.h>

#include "base/sys.h"
#include "base/try_copy.h"
#include "device/memory/fork.h"
#include "preload/libc/libc.h"

/* Unlike sigaction(), neither a sanitizer nor UCX stands in for this name. */
int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

/* Those flags of the program's that our action does not share. */
#define OWN_FLAGS (SA_SIGINFO | SA_RESETHAND)

static struct program_action {
	_Atomic sighandler_t handler;
	_Atomic unsigned int flags;
} segv_action, bus_action;

static atomic_bool is_installed;

static struct program_action *action_for(int number)
{
	if (number == SIGSEGV)
		return &segv_action;
	return number == SIGBUS ? &bus_action : NULL;
}

static void take_default_action(int number, siginfo_t *info)
{
	int saved_errno = errno;

	__sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	/* A fault comes again by itself, and the core then shows the instruction. */
	if (info->si_code <= 0 || (number == SIGBUS && info->si_code == BUS_MCEERR_AO))
		sys_call(rt_tgsigqueueinfo, getpid(), gettid(), number, info);
	errno = saved_errno;
}

static void handle_signal(int number, siginfo_t *info, void *context)
{
	struct program_action *action = action_for(number);
	struct sigaction program = { .sa_handler = action->handler };

	if (try_copy_recover(info, context))
		return;
	if (number == SIGSEGV && info->si_code == SEGV_MAPERR)
		fork_safety_note_fault((uintptr_t)info->si_addr);
	if (program.sa_handler == SIG_DFL) {
		take_default_action(number, info);
		return;
	}
	if (action->flags & SA_RESETHAND)
		action->handler = SIG_DFL;
	/* The kernel passes all three arguments too, with or without SA_SIGINFO. */
	program.sa_sigaction(number, info, context);
}

static bool is_ours(sighandler_t handler)
{
	return (struct sigaction){ .sa_handler = handler }.sa_sigaction == handle_signal;
}

/* Takes the place of the action that the kernel has now. An ignored signal outlives exec. */
static void stand_in(int number)
{
	struct program_action *action = action_for(number);
	struct sigaction now;

	if (__sigaction(number, NULL, &now) || is_ours(now.sa_handler) || now.sa_handler == SIG_IGN)
		return;
	action->handler = now.sa_handler;
	action->flags = (unsigned int)now.sa_flags & OWN_FLAGS;
	now.sa_sigaction = handle_signal;
	now.sa_flags = (int)(((unsigned int)now.sa_flags & ~OWN_FLAGS) | SA_SIGINFO);
	__sigaction(number, &now, NULL);
}

static void install(void)
{
	is_installed = true;
	stand_in(SIGSEGV);
	stand_in(SIGBUS);
}

void fault_handler_install(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install);
}

HOOK int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	const struct program_action *program = action_for(number);
	int result = real_libc()->sigaction(number, action, old);

	if (result || !program || !is_installed)
		return result;
	if (old && is_ours(old->sa_handler)) {
		old->sa_handler = program->handler;
		old->sa_flags = (int)(((unsigned int)old->sa_flags & ~OWN_FLAGS) | program->flags);
	}
	if (action)
		stand_in(number);
	return 0;
}

static sighandler_t after_signal(int number, sighandler_t old)
{
	const struct program_action *program = action_for(number);

	if (old == SIG_ERR || !program || !is_installed)
		return old;
	if (is_ours(old))
		old = program->handler;
	stand_in(number);
	return old;
}

HOOK sighandler_t signal(int number, sighandler_t handler)
{
	return after_signal(number, real_libc()->signal(number, handler));
}

/* What signal() is in a program that is compiled for strict ISO C. */
HOOK sighandler_t __sysv_signal(int number, sighandler_t handler)
{
	return after_signal(number, real_libc()->__sysv_signal(number, handler));
}
