#include "device/memory/memlock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>

#include "base/log.h"
#include "base/maps.h"
#include "base/sys.h"

/* PROC_USER_INIT_INO in Linux. */
#define INITIAL_USER_NAMESPACE 0xeffffffdU

static _Atomic uint64_t pinned_bytes;

static void reset_in_child(void)
{
	pinned_bytes = 0;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

/* Being root in a user namespace, as in a rootless container, does not count. */
static bool is_exempt(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct stat status;

	if (sys_call(capget, &header, sets) ||
	    !(sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
		return false;
	return sys_call(newfstatat, AT_FDCWD, "/proc/self/ns/user", &status, 0) ||
	       status.st_ino == INITIAL_USER_NAMESPACE;
}

static uint64_t size_of(const struct memory_key *key)
{
	return key->length ? range_length(pages_of(key->address, key->length)) : 0;
}

int memlock_charge(const struct profile *profile, const struct memory_key *key)
{
	uint64_t size = size_of(key), others = atomic_fetch_add(&pinned_bytes, size);
	struct rlimit limit;

	if (!profile->memlock || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    (limit.rlim_cur && others + size <= limit.rlim_cur) || is_exempt())
		return 0;
	pinned_bytes -= size;
	return log_refusal(limit.rlim_cur ? -ENOMEM : -EPERM, RULE_MEMLOCK_EXCEEDED,
			   "%" PRIu64 " KiB beside the %" PRIu64
			   " KiB that are registered exceed RLIMIT_MEMLOCK: ulimit -l is %" PRIu64
			   "%s",
			   size >> 10, others >> 10, (uint64_t)limit.rlim_cur >> 10,
			   profile_blame(profile, KEY_memlock).bytes);
}

void memlock_uncharge(const struct memory_key *key)
{
	pinned_bytes -= size_of(key);
}
