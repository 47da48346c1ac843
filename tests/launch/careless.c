/* Usage: careless [crash] [hang] [error]. It handles every failure but those that are named. */
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "../../examples/bugs/loopback.h"

static int wants(char **words, const char *word)
{
	while (*words && strcmp(*words, word) != 0)
		words++;
	return *words != NULL;
}

int main(int argc, char **argv)
{
	static char outbox[64], inbox[64];
	struct loopback loop = open_loopback();
	struct ibv_mr *from = NULL, *to = register_memory(&loop, inbox, sizeof(inbox));
	struct ibv_wc wc;
	int count;

	/* One place, however often it is passed. */
	for (volatile int i = 0; i < 5; i++) {
		from = ibv_reg_mr(loop.pd, outbox, sizeof(outbox), 0); /* Unchecked. */
		must(from || wants(argv, "crash"), "ibv_reg_mr");
		printf("%u\n", from->lkey); /* NOLINT(clang-analyzer-core.NullDereference) */
	}
	if (!ibv_alloc_pd(loop.pd->context)) {
		if (wants(argv, "error"))
			ibv_destroy_cq(loop.cq); /* Before its QPs. */
		return EXIT_FAILURE;
	}
	post_write(&loop, from, to);
	while (!(count = ibv_poll_cq(loop.cq, 1, &wc)))
		sched_yield();
	if (count == 1 && wc.status == IBV_WC_RETRY_EXC_ERR && wants(argv, "hang"))
		pause();
	return count == 1 && !wc.status ? EXIT_SUCCESS : EXIT_FAILURE;
}
