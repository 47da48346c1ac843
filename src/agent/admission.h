/* The agent's side of control/client/admission.h. */
#pragma once

#include "agent/base/call.h"

/* @adopt takes over the socket of a client that has shown the secret, unless it fails. */
void admission_start(struct agent *agent, int (*adopt)(struct agent *agent, int fd));
void admission_stop(void);

const struct admission *admission_current(void);
/* Honours what the last agent has given to the jobs that still run. */
void admission_inherit(const struct admission *earlier);

/* Whether a process of some `verbena run` may yet open the device. */
bool admission_is_held(void);

int serve_admission(struct call *call);
