#include "check/caller.h"

#include <pthread.h>

#include "base/shm.h"

struct list callers;
struct lock callers_lock;
_Thread_local struct caller *this_caller __attribute__((tls_model("initial-exec")));

static pthread_key_t key;
static bool has_key;

static void forget(void *argument)
{
	struct caller *caller = argument;

	lock_acquire(&callers_lock);
	list_remove(&caller->node);
	lock_release(&callers_lock);
	this_caller = NULL;
	pages_free(caller, sizeof(*caller));
}

struct caller *caller_get(void)
{
	struct caller *caller = this_caller;

	if (likely(caller) || !has_key)
		return caller;
	caller = pages_alloc(sizeof(*caller));
	if (!caller)
		return NULL;
	lock_acquire(&callers_lock);
	list_append(&callers, &caller->node);
	lock_release(&callers_lock);
	this_caller = caller;
	pthread_setspecific(key, caller);
	return caller;
}

uint16_t caller_locate(void)
{
	struct caller *caller = caller_get();

	return caller ? caller->stack = stack_capture(&caller->cache) : 0;
}

void caller_set_wait(struct wait wait)
{
	if (this_caller) {
		lock_acquire(&callers_lock);
		this_caller->wait = wait;
		lock_release(&callers_lock);
	}
}

void callers_start(void)
{
	list_init(&callers);
	has_key = !pthread_key_create(&key, forget);
}

void callers_reset_in_child(void)
{
	callers_lock = (struct lock){ 0 };
	list_init(&callers);
	if (this_caller)
		list_append(&callers, &this_caller->node);
}
