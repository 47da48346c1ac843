/* The extended interface to a CQ: ibv_start_poll() and its kin. */
#pragma once

#include "device/queues/cq.h"

void cq_reader_install(struct cq *cq);
