/*
 * How an agent follows another whose processes live on. Each of those has the fabric's file, and
 * the first to bring it gives the new agent all that the old one knew.
 */
#pragma once

#include "agent/base/call.h"

/* Makes a new fabric, or starts to wait for the file of the old one. */
int takeover_start(struct agent *agent);

/*
 * For an agent that has found the directory held. If the holder has tighter limits, and agrees to
 * leave, returns the locked directory's descriptor once it has. Otherwise returns -EBUSY.
 */
int takeover_replace(struct agent *agent, const struct settings *settings);

/* Tells the processes that no agent will follow. */
void takeover_forbid(struct agent *agent);
/* Ends this process, and leaves the fabric for the next agent. */
__attribute__((noreturn)) void takeover_leave(struct agent *agent);

int serve_restore(struct call *call);
int serve_limits(struct call *call);
int serve_handover(struct call *call);
