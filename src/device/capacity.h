/* What the adapter can do. Counts are for each process, and every one can really be reached. */
#pragma once

#include "transport/transport.h"

#define PORT_NUMBER 1
#define COMPLETION_VECTORS 4

#define MAX_QP_WR 32768
#define MAX_SRQ_WR 32768
#define MAX_CQE 4194303
#define MAX_INLINE_DATA 1024

#define MAX_QP 262144
#define MAX_SRQ 32768
#define MAX_CQ 262144
#define MAX_PD 262144
#define MAX_MR 1048576
#define MAX_MW 262144
#define MAX_AH 1048576
#define MAX_DM_BYTES (16U * 1024 * 1024)

#define MAX_MULTICAST_GROUPS 1024
#define MAX_QPS_PER_GROUP 256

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
