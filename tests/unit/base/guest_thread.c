#include "base/guest_thread.h"

#include <dlfcn.h>

#include "base/clock.h"
#include "base/sys.h"
#include "unit/unit.h"

static void *(*wrapped)(void *);
static _Atomic bool is_prepared;

static void *prepare_slowly(void *argument)
{
	sys_sleep(50 * NS_PER_MS);
	is_prepared = true;
	return wrapped(argument);
}

/* As a sanitizer does, this runs code of its own in each new thread. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *),
		   void *argument)
{
	typeof(pthread_create) *next = dlsym(RTLD_NEXT, "pthread_create");

	wrapped = run;
	return next(thread, attr, prepare_slowly, argument);
}

static void *return_argument(void *argument)
{
	return argument;
}

static void creation_waits_until_the_thread_runs_our_code(void **state)
{
	pthread_t thread;
	void *result;

	assert_int_equal(guest_thread_create(&thread, return_argument, &thread), 0);
	assert_true(is_prepared);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_ptr_equal(result, &thread);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(creation_waits_until_the_thread_runs_our_code),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
