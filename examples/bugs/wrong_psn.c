/* The server is not told the client's PSN. Hardware says "transport retry counter exceeded". */
#include "loopback.h"

int main(void)
{
	static char buffer[64];
	struct loopback loop = open_unconnected();
	struct ibv_mr *mr = register_memory(&loop, buffer, sizeof(buffer));

	connect_qp(&loop, loop.client, 500, 0);
	connect_qp(&loop, loop.server, 0, 0);
	post_write(&loop, mr, mr);
	await_completion(&loop);
	return 0;
}
