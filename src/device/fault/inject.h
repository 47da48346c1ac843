/*
 * The engine's side of --fault. It stands between a QP's transport and the usual ops, and so what a
 * process injects befalls the packets that it sends, on either link. Unless noted, these are called
 * with the engine's lock, and only if the engine has an injector.
 */
#pragma once

#include "control/injection.h"
#include "transport/transport.h"

struct engine;
struct ring_pair;
struct qp;

/* Both are called without the lock, while no other thread uses the engine. */
int inject_start(struct engine *engine);
void inject_stop(struct engine *engine);

const struct transport_ops *inject_transport_ops(const struct engine *engine);

/* Takes the place of transport_transmit(). */
enum transmit_result inject_transmit(struct qp *qp, uint32_t budget);

/* Its part of a pass: lets go of what is due. Returns whether anything was. */
bool inject_run(struct engine *engine);
uint64_t inject_deadline_ns(const struct engine *engine);

/* Sees each send request as it is posted, and may doom it. */
void inject_judge_request(struct qp *qp, struct send_wqe *wqe);

/* These two take any QP of any engine. */

/* Before a QP is reset or destroyed, and without the lock: waits until its packets have left. */
void inject_linger(struct qp *qp);
/* Lets go of what it can at once, and forgets the rest. */
void inject_forget(struct qp *qp);

/* For any engine, when the peer of @link has died: delivers the ACKs that its --fault kept back. */
void inject_take_last_acks(struct engine *engine, const struct ring_pair *pair);

/* inject_exact.c, which needs neither an engine nor a lock. */

/* Reads them from the environment, until it has found some. */
void exact_start(void);
bool exact_aims_at(enum target target);
/* Counts a call, without the engine's lock. Returns 0, or the negative errno that it fails with. */
int exact_fail_call(enum target target);
