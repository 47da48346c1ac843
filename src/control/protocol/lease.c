#include "control/protocol/lease.h"

#include <sys/shm.h>

#include "base/sys.h"
#include "control/protocol/token.h"

int lease_issue(struct lease *lease)
{
	/* Root's programs may become any user. */
	long segment =
		sys_call(shmget, IPC_PRIVATE, sizeof(lease->cookie), geteuid() ? 0600 : 0644);
	long address = segment < 0 ? segment : sys_call(shmat, segment, NULL, 0);

	*lease = (struct lease){ 0 };
	/* Linux lets others attach to a removed segment, and frees it after the last. */
	if (segment >= 0)
		sys_call(shmctl, segment, IPC_RMID, NULL);
	if (address < 0)
		return (int)address;
	lease->segment = (uint64_t)segment;
	token_generate(&lease->cookie, sizeof(lease->cookie));
	lease->cookie |= 1;
	*(uint64_t *)u64_to_ptr(address) = lease->cookie;
	return 0;
}

bool lease_is_held(const struct lease *lease)
{
	struct shmid_ds status;

	return lease->cookie && !shmctl((int)lease->segment, IPC_STAT, &status) &&
	       status.shm_nattch > 1;
}

int lease_take(const struct lease *lease)
{
	long address = lease->cookie ? sys_call(shmat, lease->segment, NULL, SHM_RDONLY) : -ENOENT;

	if (address < 0)
		return (int)address;
	if (*(const uint64_t *)u64_to_ptr(address) == lease->cookie)
		return 0;
	sys_call(shmdt, address);
	return -ENOENT;
}
