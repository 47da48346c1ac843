/* The string's NUL does not fit. Hardware says "remote access error". */
#include "loopback.h"

int main(void)
{
	static char greeting[] = "hello", inbox[5];
	struct loopback loop = open_loopback();
	struct ibv_mr *from = register_memory(&loop, greeting, sizeof(greeting));
	struct ibv_mr *to = register_memory(&loop, inbox, sizeof(inbox));

	post_write(&loop, from, to);
	await_completion(&loop);
	return 0;
}
