/* Every process can write every doorbell, and none may cost a sleeper its wake-up. */
#include <string.h>

#include "base/clock.h"
#include "control/shared/directory.h"
#include "unit/unit.h"

static bool would_sleep(struct doorbell *doorbell, uint32_t armed)
{
	return futex_wait(&doorbell->rings[SLEEPER_THREAD], armed, clock_now_ns() + 1) ==
	       -ETIMEDOUT;
}

static void a_sleeper_sleeps_until_it_is_rung(void **state)
{
	struct doorbell doorbell = { 0 };

	for (int i = 0; i < 2; i++) {
		uint32_t armed = doorbell_arm(&doorbell, SLEEPER_THREAD);

		doorbell_ring(&doorbell, SLEEPER_CALLER);
		assert_true(would_sleep(&doorbell, armed));
		doorbell_ring(&doorbell, SLEEPER_THREAD);
		assert_false(would_sleep(&doorbell, armed));
	}
}

static void a_wipe_between_the_ring_and_the_sleep_loses_nothing(void **state)
{
	for (int byte = 0; byte <= UINT8_MAX; byte++) {
		struct doorbell doorbell;
		uint32_t armed;

		memset(&doorbell, byte, sizeof(doorbell));
		armed = doorbell_arm(&doorbell, SLEEPER_THREAD);
		doorbell_ring(&doorbell, SLEEPER_THREAD);
		memset(&doorbell, byte, sizeof(doorbell));
		assert_false(would_sleep(&doorbell, armed));
	}
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_sleeper_sleeps_until_it_is_rung),
		cmocka_unit_test(a_wipe_between_the_ring_and_the_sleep_loses_nothing),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
