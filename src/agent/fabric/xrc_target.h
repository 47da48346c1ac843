/* Keeps the table of XRC target QPs. Each exists for as long as some process has a handle on it. */
#pragma once

#include "agent/fabric/process.h"

int serve_xrc_table(struct call *call);
int serve_xrc_hold(struct call *call);
int serve_xrc_release(struct call *call);

/* Forces a target into error. Returns false if there is none with @number. */
bool xrc_targets_fail(struct agent *agent, uint32_t number);

/* Takes the handles of a process that has ended. */
void xrc_targets_release(struct agent *agent, const struct process *process);
int xrc_targets_restore(struct agent *agent);
void xrc_targets_forget(struct agent *agent);
