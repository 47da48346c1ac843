/*
 * Usage: restless [COUNT]
 *
 * With a COUNT, makes that many RDMA WRITEs to itself. Otherwise makes one, each a byte longer than
 * the last, after each thing that a host may do to us: chdir, fork, closing descriptors and exec.
 */
#include <sys/wait.h>
#include <unistd.h>

#include "../../examples/bugs/loopback.h"

static void write_bytes(const struct loopback *loop, size_t length)
{
	static char buffer[64];
	struct ibv_mr *mr = register_memory(loop, buffer, length);
	struct ibv_wc wc = { 0 };
	int count;

	post_write(loop, mr, mr);
	do
		count = ibv_poll_cq(loop->cq, 1, &wc);
	while (!count);
	must(count == 1 && wc.status == IBV_WC_SUCCESS && !ibv_dereg_mr(mr), "an RDMA WRITE");
}

static void write_in_child(size_t length)
{
	pid_t child = fork();
	int status = 0;

	if (!child) {
		struct loopback loop = open_loopback();

		write_bytes(&loop, length);
		_exit(EXIT_SUCCESS);
	}
	must(waitpid(child, &status, 0) == child && !status, "the child");
}

/* The numbers that were ours then name a file of the host's, which must stay empty. */
static void write_after_closing_all(const struct loopback *loop, size_t length)
{
	FILE *file;

	closefrom(STDERR_FILENO + 1);
	file = tmpfile();
	must(file != NULL, "tmpfile");
	for (int fd = fileno(file) + 1; fd < 32; fd++)
		must(dup2(fileno(file), fd) == fd, "dup2");
	write_bytes(loop, length);
	must(lseek(fileno(file), 0, SEEK_END) == 0, "the host's own file");
}

int main(int argc, char **argv)
{
	struct loopback loop;

	must(!chdir("/"), "chdir");
	loop = open_loopback();
	if (argc > 1) {
		for (long left = strtol(argv[1], NULL, 10); left > 0; left--)
			write_bytes(&loop, 25);
		return EXIT_SUCCESS;
	}
	write_bytes(&loop, 21);
	write_in_child(22);
	write_bytes(&loop, 23);
	write_after_closing_all(&loop, 24);
	execl("/proc/self/exe", argv[0], "1", NULL);
	return EXIT_FAILURE;
}
