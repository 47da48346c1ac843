/* The agent's side of `verbena fault`. */
#pragma once

#include "agent/fabric/process.h"

int serve_fault(struct call *call);
int serve_fault_list(struct call *call);

/* Whether any fault waits to be cleared. */
bool faults_are_in_force(const struct agent *agent);

/* Lifts PATH_BREAK_ORDERS from each host whose processes have all seen their notifications. */
void faults_sweep(struct agent *agent);
