/* The open umad and issm devices of all hosts: the agent's side of control/protocol/umad.h. */
#pragma once

#include "agent/base/call.h"

int serve_umad_open(struct call *call);
int serve_umad_register(struct call *call);
int serve_umad_unregister(struct call *call);
int serve_umad_send(struct call *call);

/* For the agent's exit: leaves the ports as they are. */
void umad_files_close(struct agent *agent);
