/* The agent's side of control/admission.h. */
#pragma once

#include "agent/base/call.h"

/* @adopt takes over the socket of a client that has shown the secret, unless it fails. */
void admission_start(struct agent *agent, int (*adopt)(struct agent *agent, int fd));
void admission_stop(void);

/* Whether a process of some `verbena run` may yet open the device. */
bool admission_is_held(void);

int serve_admission(struct call *call);
