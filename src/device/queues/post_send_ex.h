/* The extended interface to a send queue: ibv_wr_start() and its kin. */
#pragma once

#include "device/queues/qp.h"

/* A bit for each enum ibv_wr_opcode that @send_ops has. */
uint32_t qp_builder_opcodes(uint64_t send_ops);
/* Returns -EOPNOTSUPP unless every operation in @send_ops is among @opcodes. */
int qp_builder_check(const struct profile *profile, uint64_t send_ops, uint32_t opcodes);
void qp_builder_install(struct qp *qp);
