/* The fabric's connection manager, as the rest of the agent sees it. */
#pragma once

#include "agent/fabric/process.h"
#include "control/protocol/cm.h"
#include "wire/mad.h"

int cm_service_start(struct agent *agent);
void cm_service_stop(struct agent *agent);

/* Follows processes_restore(). */
int cm_service_restore(struct agent *agent);

int serve_cm(struct call *call);
int serve_cm_resume(struct call *call);
/* Carries out what @process has already asked for, and then closes all its endpoints. */
void cm_service_release(struct process *process);

/* Ends whatever the host's programs have on its device, and tells them alone. */
void cm_service_lose_device(struct agent *agent, const struct host *host);
/* Gives @event to each rdma_cm id of the host that Linux would give it to. */
void cm_service_raise(struct agent *agent, const struct host *host, enum late_event event);
/* For a host whose link is down: forgets its sessions, and the DREQs that they leave. */
void cm_service_lose_host(struct agent *agent, const struct host *host);

/* Takes a MAD that has come to @host by UDP. Returns false if it drops it. */
bool cm_service_receive(struct agent *agent, const struct host *host, const struct in6_addr *source,
			const struct mad *mad);
/* Repeats, ahead of its time, each DREQ from @host that has no answer. False if there is none. */
bool cm_service_repeat_dreqs(struct agent *agent, const struct host *host);

void cm_service_describe(const struct agent *agent, struct fabric_status *status);
void cm_service_count_waiters(const struct process *process,
			      struct cm_waiters waiters[CM_WAIT_COUNT]);
