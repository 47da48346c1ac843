/* Why a reliable QP gets no answer: the path, the peer, or the way the two were connected. */
#pragma once

#include "check/report/reasons.h"

/* Returns false if nothing in sight says why. Under the engine's lock. */
bool silence_diagnose(const struct qp_info *qp, struct reason *reason);
