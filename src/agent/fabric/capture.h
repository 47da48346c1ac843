/* Writes the capture files: what the processes record, and the MADs of their hosts. */
#pragma once

#include "agent/fabric/process.h"
#include "cm/cm.h"
#include "mgmt/subnet.h"
#include "wire/mad.h"
#include "wire/roce.h"

int serve_capture(struct call *call);
int serve_capture_flush(struct call *call);

/* These two take any process. */
void capture_note_number(const struct process *process, uint32_t qpn);
void capture_release(struct process *process);
/* Follows the release of all processes. */
void captures_close(struct agent *agent);

/* A MAD within the fabric, for @address. @to is the host that it reaches, or NULL. */
void capture_mad(struct agent *agent, const struct host *from, const struct host *to,
		 const struct cm_address *address, const struct mad *mad, bool is_corrupt);
/* The same for one that the subnet carries. Either end is NULL if it is no host. */
void capture_subnet_mad(struct agent *agent, const struct host *from, const struct host *to,
			const struct mad_packet *mad);
/* A packet that QP 1 of @host sends or receives by UDP. The @origin of the former is 0. */
void capture_udp(struct agent *agent, const struct host *host, const struct envelope *envelope,
		 const uint8_t *packet, size_t size, uint64_t origin);
