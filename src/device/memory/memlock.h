/* Counts registered pages against RLIMIT_MEMLOCK, as Linux's ib_umem_get() does. No lock. */
#pragma once

#include "control/settings/profile.h"
#include "transport/keys.h"

/* Pages count again for each region. Only a profile with `memlock` refuses any. */
int memlock_charge(const struct profile *profile, const struct memory_key *key);
void memlock_uncharge(const struct memory_key *key);
