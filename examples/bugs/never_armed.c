/* It waits for an event that it has not asked for. Hardware says nothing, for ever. */
#include <unistd.h>

#include "loopback.h"

int main(void)
{
	static char buffer[64];
	struct loopback loop = open_loopback();
	struct ibv_mr *mr = register_memory(&loop, buffer, sizeof(buffer));
	struct ibv_cq *cq;
	void *context;

	post_write(&loop, mr, mr);
	alarm(10); /* So that the example ends. */
	return ibv_get_cq_event(loop.channel, &cq, &context);
}
