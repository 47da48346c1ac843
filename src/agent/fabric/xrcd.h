/* XRC domains: which file stands for which, on each host, while some process has it open. */
#pragma once

#include "agent/fabric/process.h"

int serve_xrcd_open(struct call *call);
int serve_xrcd_close(struct call *call);

bool xrcd_is_open(const struct process *process, uint32_t xrcd);
void xrcd_release(struct agent *agent, struct process *process);
int xrcds_restore(struct agent *agent);
