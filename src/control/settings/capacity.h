/* What the engine can do. Counts are for each process, and every one can really be reached. */
#pragma once

#include "transport/transport.h"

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
