/*
 * The kernel knows an object by its handle in its context, and refuses one that it does not have.
 * So before a verb reads an object, it looks the address up among those that exist. Posting and
 * polling do not: on hardware they never enter the kernel.
 */
#pragma once

#include "device/objects/handles.h"

/* clang-format off */
#define handle_kind(ibv) _Generic((ibv),                                          \
	struct ibv_ah *: OBJECT_AH, struct ibv_qp *: OBJECT_QP,                   \
	struct ibv_srq *: OBJECT_SRQ, struct ibv_mw *: OBJECT_MW,                 \
	struct ibv_mr *: OBJECT_MR, struct ibv_dm *: OBJECT_DM,                   \
	struct ibv_cq *: OBJECT_CQ, struct ibv_comp_channel *: OBJECT_CHANNEL,    \
	struct ibv_xrcd *: OBJECT_XRCD, struct ibv_pd *: OBJECT_PD,               \
	struct ibv_td *: OBJECT_TD, struct ibv_context *: HANDLE_CONTEXT)
/* clang-format on */

/* Each takes any pointer of a public type, and is 0 or a negative errno. */
#define handle_check(ibv) handle_verify(handle_kind(ibv), ibv, -EINVAL)
#define handle_check_optional(ibv) ((ibv) ? handle_check(ibv) : 0)
#define handle_check_to_destroy(ibv) handle_verify(handle_kind(ibv), ibv, -ENOENT)

int handle_verify(unsigned int kind, const void *ibv, int error);
