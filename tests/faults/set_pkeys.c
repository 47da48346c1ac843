/* Usage: set_pkeys P_KEY...   Gives the host's port that table. */
#include "smp.h"

int main(int argc, char **argv)
{
	uint16_t pkeys[PKEYS_IN_BLOCK] = { 0 };

	for (int i = 1; i < argc && i <= PKEYS_IN_BLOCK; i++)
		pkeys[i - 1] = (uint16_t)strtoul(argv[i], NULL, 0);
	write_pkeys(pkeys);
	return 0;
}
