/* A copy of a region's keys outlives the region. Hardware says "local protection error". */
#include "loopback.h"

int main(void)
{
	static char outbox[64], inbox[64];
	struct loopback loop = open_loopback();
	struct ibv_mr *from = register_memory(&loop, outbox, sizeof(outbox));
	struct ibv_mr *to = register_memory(&loop, inbox, sizeof(inbox));
	struct ibv_mr cached = *from;

	ibv_dereg_mr(from);
	post_write(&loop, &cached, to);
	await_completion(&loop);
	return 0;
}
