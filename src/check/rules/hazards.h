/* Requests that work here, but not on every adapter. All under the engine's lock. */
#pragma once

#include "device/inspect/inspect.h"

void hazards_send_posted(const struct qp_info *qp);
/* These two are only for --check=pedantic. */
void hazards_receive_posted(const struct receive_info *receive);
void hazards_object_destroyed(struct object *object);
