/* Which driver serves an adapter, from the PCI ids in the tables of rdma-core's providers. */
#include "cli/profiles/load.h"
#include "control/settings/identity.h"

#define INTEL 0x8086
/* Those who sell Mellanox's chips on their own boards put their own id on them. */
#define ANY_VENDOR 0

static const struct family {
	uint32_t vendor, first_part, last_part;
	const char *profile;
} families[] = {
	{ ANY_VENDOR, 0x5a44, 0x5a44, "mthca" },
	{ ANY_VENDOR, 0x5e8c, 0x5e8c, "mthca" },
	{ ANY_VENDOR, 0x6274, 0x6282, "mthca" },
	{ ANY_VENDOR, 0x6340, 0x6372, "connectx3" }, /* ConnectX and ConnectX-2 */
	{ ANY_VENDOR, 0x6732, 0x676e, "connectx3" },
	{ ANY_VENDOR, 0x1002, 0x1010, "connectx3" },
	{ ANY_VENDOR, 0x1011, 0x101f, "connectx6" }, /* From Connect-IB on */
	{ ANY_VENDOR, 0x1021, 0x1027, "connectx7" },
	{ ANY_VENDOR, 0xa2d2, 0xa2d6, "connectx6" }, /* BlueField */
	{ ANY_VENDOR, 0xa2dc, 0xa2df, "connectx7" },
	{ INTEL, 0x1591, 0x159b, "e810" },
	{ INTEL, 0x124c, 0x124f, "e810" }, /* E822 and E823 */
	{ INTEL, 0x151d, 0x151d, "e810" },
	{ INTEL, 0x1889, 0x189a, "e810" },
};

const char *profile_family(uint64_t vendor, uint64_t part)
{
	bool is_known = vendor && vendor != DEVICE_VENDOR;

	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++) {
		if (part >= family->first_part && part <= family->last_part &&
		    (!is_known || family->vendor == ANY_VENDOR || family->vendor == vendor))
			return family->profile;
	}
	return NULL;
}
