/*
 * For --check=pedantic: which built-in cards would refuse what the default device has accepted.
 * All but cards_start() are called with the engine's lock, and do nothing under another profile.
 */
#pragma once

#include "device/inspect/inspect.h"

void cards_start(void);
void cards_object_created(struct object *object);
void cards_qp_changed(const struct qp_info *qp);
void cards_send_posted(const struct qp_info *qp);
