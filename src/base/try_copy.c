#include "base/try_copy.h"

/* A copy may load whole vectors, which reach beyond its buffer but not beyond the page. */
#define SLACK 64

/* The top of try_copy()'s stack frame. The registers that it must restore follow. */
struct copy_frame {
	uintptr_t to;
	uintptr_t from;
	size_t length;
};

/* These two are shared with try_copy_frame.S. */
_Thread_local const struct copy_frame *try_copy_frame __attribute__((tls_model("initial-exec")));
void try_copy_failed(void);

static bool is_near(uintptr_t address, uintptr_t buffer, size_t length)
{
	return address + SLACK - buffer < length + SLACK + SLACK;
}

bool try_copy_recover(const siginfo_t *info, ucontext_t *context)
{
	const struct copy_frame *frame = try_copy_frame;
	uintptr_t address = (uintptr_t)info->si_addr;

	/* A signal may have been sent, or come from a handler that has interrupted the copy. */
	if (!frame || info->si_code <= 0 ||
	    !(is_near(address, frame->to, frame->length) ||
	      is_near(address, frame->from, frame->length)))
		return false;
	try_copy_frame = NULL;
#if defined(__x86_64__)
	context->uc_mcontext.gregs[REG_RSP] = (greg_t)frame;
	context->uc_mcontext.gregs[REG_RIP] = (greg_t)try_copy_failed;
#else
	context->uc_mcontext.sp = (uintptr_t)frame;
	context->uc_mcontext.pc = (uintptr_t)try_copy_failed;
#endif
	return true;
}
