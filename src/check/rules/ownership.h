/*
 * The buffer of a receive, a READ or an atomic is the adapter's from the post until the program has
 * polled the completion. Under a memory tool this tells the tool so, which then reports the
 * program's own loads and stores. Wherever the end is not certain, it comes early.
 */
#pragma once

#include "device/inspect/inspect.h"

void ownership_send_posted(const struct qp_info *qp);
void ownership_receive_posted(const struct object *owner);
void ownership_polled(const struct object *cq, uint32_t count);
/* The QP has failed, or is being reset or destroyed. */
void ownership_qp_ends(const struct qp_info *qp);
void ownership_object_destroyed(const struct object *object);
void ownership_reset_in_child(void);
