#include <stdio.h>
#include <stdlib.h>

#include "tools/cmpost/cmpost.h"

int main(int argc, char **argv)
{
	static struct tool tool;

	die_prefix = "cmpost: ";
	die_erase = progress_erase;
	if (argc != 1 + PARAMETER_TOTAL)
		die("run this as `verbena cmpost`");
	for (int i = 0; i < PARAMETER_TOTAL; i++)
		tool.parameters[i] = strtoull(argv[1 + i], NULL, 10);
	tool.total = (uint32_t)tool.parameters[PARAMETER_CONNECTIONS];

	tool_open(&tool);
	if (tool.parameters[PARAMETER_IS_CLIENT])
		run_client(&tool);
	else
		run_server(&tool);
	tool_close(&tool);
	printf("%u connections closed cleanly\n", tool.closed);
	must(fflush(stdout), "writing the output");
	return EXIT_SUCCESS;
}
