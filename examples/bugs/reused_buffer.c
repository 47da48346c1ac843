/* The next message is written before the last has completed. Hardware says "success". */
#include "loopback.h"

int main(void)
{
	static char outbox[64] = "first", inbox[64];
	struct loopback loop = open_loopback();
	struct ibv_mr *from = register_memory(&loop, outbox, sizeof(outbox));
	struct ibv_mr *to = register_memory(&loop, inbox, sizeof(inbox));

	post_write(&loop, from, to);
	snprintf(outbox, sizeof(outbox), "second");
	await_completion(&loop);
	return 0;
}
