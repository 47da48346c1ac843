/* Requests that work here, but not on every adapter. All under the engine's lock. */
#pragma once

#include "device/queues/qp.h"

void hazards_send_posted(struct qp *qp);
/* These two are only for --check=pedantic. */
void hazards_receive_posted(const struct recv_wqe *wqe);
void hazards_object_destroyed(struct object *object);
