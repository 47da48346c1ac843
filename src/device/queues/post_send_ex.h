/* The extended interface to a send queue: ibv_wr_start() and its kin. */
#pragma once

#include "device/queues/qp.h"

/* Returns -EOPNOTSUPP unless every operation in @send_ops is among @opcodes. */
int qp_builder_check(const struct profile *profile, uint64_t send_ops, uint32_t opcodes);
void qp_builder_install(struct qp *qp);
