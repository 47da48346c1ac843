/* RLIMIT_MEMLOCK. The cases "card_*" run under a card's profile, and the others without one. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "scenario.h"

#define PAGE ((size_t)getpagesize())

static void set_limit(size_t bytes)
{
	struct rlimit limit;

	assert_return_code(getrlimit(RLIMIT_MEMLOCK, &limit), errno);
	limit.rlim_cur = bytes;
	assert_return_code(setrlimit(RLIMIT_MEMLOCK, &limit), errno);
}

/* Returns whether the process may have CAP_IPC_LOCK. */
static bool set_capability(bool is_effective)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	assert_return_code(syscall(SYS_capget, &header, sets), errno);
	sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	sets[0].effective |= is_effective ? CAP_TO_MASK(CAP_IPC_LOCK) : 0;
	return !syscall(SYS_capset, &header, sets);
}

/* Returns an endpoint whose region takes two pages of the three that are allowed. */
static struct endpoint *open_limited(void)
{
	assert_true(set_capability(false));
	set_limit(3 * PAGE);
	return open_local(.size = 2 * PAGE);
}

static void card_counts_each_page_of_each_region(bool wrong)
{
	struct endpoint *a = open_limited();

	if (wrong)
		assert_refused(ibv_reg_mr(a->pd, a->buf + PAGE - 1, 2, 0), ENOMEM);
	for (int i = 0; i < 3; i++) {
		register_extra(a, PAGE - 2, 2, 0);
		deregister_extra(a);
	}
}

static void card_charges_only_for_pinned_pages(void **state)
{
	struct endpoint *a = open_limited();

	assert_refused(ibv_reg_mr(a->pd, NULL, PAGE, 0), EFAULT);
	register_extra(a, 0, 2 * PAGE, IBV_ACCESS_ON_DEMAND);
	deregister_extra(a);
	register_extra(a, 0, PAGE, FULL_ACCESS);
	assert_int_equal(ibv_rereg_mr(a->extra_mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				      IBV_ACCESS_REMOTE_READ),
			 0);
	assert_refused(ibv_reg_mr(a->pd, a->buf, 1, 0), ENOMEM);
	set_limit(0);
	assert_refused(ibv_reg_mr(a->pd, a->buf, 1, 0), EPERM);
}

/* mlock() is under the same exemption, which root in a user namespace lacks. */
static void card_exempts_whom_linux_does(void **state)
{
	struct endpoint *a = open_limited();
	bool is_exempt;

	set_limit(PAGE);
	set_capability(true);
	is_exempt = !syscall(SYS_mlock, a->buf, 2 * PAGE);
	a->extra_mr = ibv_reg_mr(a->pd, a->buf, 2 * PAGE, 0);
	assert_int_equal(a->extra_mr != NULL, is_exempt);
}

static void default_device_has_no_limit(void **state)
{
	struct endpoint *a = open_limited();

	set_limit(0);
	register_extra(a, 0, 2 * PAGE, FULL_ACCESS);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(card_counts_each_page_of_each_region, "warning", "memlock-exceeded",
			 "ulimit -l is *memlock = yes*ENOMEM"),
		CASE(card_charges_only_for_pinned_pages),
		CASE(card_exempts_whom_linux_does),
		CASE(default_device_has_no_limit),
	};

	return RUN_CASES(cases, argc, argv);
}
