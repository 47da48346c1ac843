/* Stand-ins for the verbs that a program calls through a table, which fail when --fault says. */
#include "device/objects/profile_limits.h"
#include "device/queues/qp.h"
#include "preload/verbs/verbs.h"

/* Every object of a process has the same functions. */
static struct {
	struct ibv_context_ops ops;
	struct ibv_cq_ex cq;
	struct ibv_qp_ex qp;
	struct ibv_dm dm;
} usual;

int inject_call_error(enum target verb)
{
	return end_verb(target_name(verb), fail_nth_call(verb));
}

static int post_result(struct ibv_context *context, int error)
{
	return profile_of(context)->post_returns_minus_one ? -1 : error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	int error = inject_call_error(TARGET_ibv_post_send);

	if (error && bad_wr)
		*bad_wr = wr;
	return error ? post_result(qp->context, error) : usual.ops.post_send(qp, wr, bad_wr);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int error = inject_call_error(TARGET_ibv_post_recv);

	if (error && bad_wr)
		*bad_wr = wr;
	return error ? post_result(qp->context, error) : usual.ops.post_recv(qp, wr, bad_wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	int error = inject_call_error(TARGET_ibv_post_srq_recv);

	if (error && bad_wr)
		*bad_wr = wr;
	return error ? post_result(srq->context, error) : usual.ops.post_srq_recv(srq, wr, bad_wr);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wcs)
{
	int error = inject_call_error(TARGET_ibv_poll_cq);

	return error ? -error : usual.ops.poll_cq(cq, count, wcs);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	int error = inject_call_error(TARGET_ibv_req_notify_cq);

	return error ? error : usual.ops.req_notify_cq(cq, solicited_only);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	int error = inject_call_error(TARGET_ibv_start_poll);

	return error ? error : usual.cq.start_poll(cq, attr);
}

static int next_poll(struct ibv_cq_ex *cq)
{
	int error = inject_call_error(TARGET_ibv_next_poll);

	return error ? error : usual.cq.next_poll(cq);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	int error = inject_call_error(TARGET_ibv_wr_complete);

	if (error)
		qp->wr_abort(qp);
	return error ? error : usual.qp.wr_complete(qp);
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	int error = inject_call_error(TARGET_ibv_memcpy_to_dm);

	return error ? error : usual.dm.memcpy_to_dm(dm, offset, from, length);
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int error = inject_call_error(TARGET_ibv_memcpy_from_dm);

	return error ? error : usual.dm.memcpy_from_dm(to, dm, offset, length);
}

#define STAND_IN(table, saved, name)                       \
	do {                                               \
		if (fail_nth_aims_at(TARGET_ibv_##name)) { \
			(saved).name = (table)->name;      \
			(table)->name = name;              \
		}                                          \
	} while (0)

void inject_into_context(struct ibv_context *context)
{
	STAND_IN(&context->ops, usual.ops, post_send);
	STAND_IN(&context->ops, usual.ops, post_recv);
	STAND_IN(&context->ops, usual.ops, post_srq_recv);
	STAND_IN(&context->ops, usual.ops, poll_cq);
	STAND_IN(&context->ops, usual.ops, req_notify_cq);
}

void inject_into_cq(struct ibv_cq_ex *cq)
{
	STAND_IN(cq, usual.cq, start_poll);
	STAND_IN(cq, usual.cq, next_poll);
}

void inject_into_qp(struct ibv_qp *qp)
{
	if (to_qp(qp)->is_extended)
		STAND_IN(&to_qp(qp)->ibv, usual.qp, wr_complete);
}

void inject_into_dm(struct ibv_dm *dm)
{
	STAND_IN(dm, usual.dm, memcpy_to_dm);
	STAND_IN(dm, usual.dm, memcpy_from_dm);
}
