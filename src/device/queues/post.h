/* Posting work requests. On failure, *@bad_wr is the first request that was not posted. */
#pragma once

#include "device/queues/qp.h"

int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int post_srq_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
/* Binds a window of type 1, and gives it its next key. */
int post_bind(struct ibv_qp *qp, struct ibv_mw *mw, const struct ibv_mw_bind *bind);

/* The steps that build one send request, which the ibv_wr_*() calls take one at a time. */
int wqe_start(const struct qp *qp, struct send_wqe *wqe, enum ibv_wr_opcode opcode, uint64_t wr_id,
	      unsigned int flags);
int wqe_set_sges(const struct qp *qp, struct send_wqe *wqe, const struct ibv_sge *sges,
		 size_t count);
int wqe_append_inline(const struct qp *qp, struct send_wqe *wqe, const void *data, size_t length);
int wqe_set_destination(const struct qp *qp, struct send_wqe *wqe, struct ibv_ah *ah, uint32_t qpn,
			uint32_t qkey);
int wqe_set_binding(const struct qp *qp, struct send_wqe *wqe, struct ibv_mw *mw,
		    enum ibv_mw_type type, uint32_t rkey, const struct ibv_mw_bind_info *info);

/* These are called with the engine's lock. */
int post_check_state(const struct qp *qp);
int post_refuse_full(const struct qp *qp);
/* Hands over @wqe, which has been built just beyond the end of the send queue. */
void post_publish(struct qp *qp, struct send_wqe *wqe);
/* Sends what has been handed over. */
void post_ring(struct qp *qp);

/* Gives @wqe an error status if the profile's adapter would fail it when executing it. Translates
 * its lkeys. */
void limit_check_request(const struct qp *qp, struct send_wqe *wqe);
