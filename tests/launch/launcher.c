/* Usage: launcher [--subreaper] COMMAND... It is linked statically, and becomes COMMAND. */
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc > 2 && !strcmp(argv[1], "--subreaper") && !prctl(PR_SET_CHILD_SUBREAPER, 1))
		argv++;
	if (argc > 1)
		execvp(argv[1], argv + 1);
	return 127;
}
