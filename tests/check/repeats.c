/* For command.sh: one mistake from two places, and from the first of them many times. */
#include "../../examples/bugs/loopback.h"

__attribute__((noinline)) static int register_wrongly(const struct loopback *loop)
{
	static char buffer[8];

	return !ibv_reg_mr(loop->pd, buffer, sizeof(buffer), IBV_ACCESS_REMOTE_WRITE);
}

int main(int argc, char **argv)
{
	struct loopback loop = open_loopback();
	int failures = 0;

	for (volatile int i = 0; i < 100; i++)
		failures += register_wrongly(&loop); /* First place. */
	failures += register_wrongly(&loop); /* Second place. */
	/* A warning. */
	failures += !ibv_create_cq(loop.pd->context, -1, NULL, NULL, 0);
	return failures == 102 ? EXIT_SUCCESS : EXIT_FAILURE;
}
