/* What the adapter has. control/settings/capacity.h has the engine's limits, which a profile may
 * lower. */
#pragma once

#include "control/settings/capacity.h"
#include "wire/port.h"

/* In the order in which a closing context destroys them: each may depend on later kinds only. */
enum object_kind {
	OBJECT_AH,
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_MW,
	OBJECT_MR,
	OBJECT_DM,
	OBJECT_CQ,
	OBJECT_CHANNEL,
	OBJECT_XRCD,
	OBJECT_PD,
	OBJECT_TD,
	OBJECT_KIND_COUNT,
};
