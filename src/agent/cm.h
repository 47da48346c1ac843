/* The fabric's connection manager, as the rest of the agent sees it. */
#pragma once

#include "agent/member.h"

int cm_service_start(struct agent *agent);
void cm_service_stop(struct agent *agent);

int serve_cm(struct call *call);
/* Carries out what @member has already asked for, and then closes all its endpoints. */
void cm_service_dismiss(struct member *member);

void cm_service_describe(const struct agent *agent, struct fabric_status *status);
