/*
 * Usage: forbid [--kill] memfd_create|process_vm_writev COMMAND...
 *
 * Runs COMMAND as a container might: that system call fails with EPERM, or kills its caller.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

static int forbid(uint32_t call, uint32_t action)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { ARRAY_SIZE(steps), steps };

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int argc, char **argv)
{
	bool kills = argc > 1 && !strcmp(argv[1], "--kill");
	char **rest = argv + 1 + kills;

	if (argc < 3 + kills)
		return 2;
	if (!forbid(strcmp(rest[0], "memfd_create") ? SYS_process_vm_writev : SYS_memfd_create,
		    kills ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM))
		execvp(rest[1], rest + 1);
	perror("forbid");
	return 125;
}
