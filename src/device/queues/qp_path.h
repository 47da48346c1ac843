/* The port that a QP is on, and its migration to an alternate path. All take the QP's lane. */
#pragma once

#include "device/queues/qp.h"

/* Puts the QP on the port that @attr names, or on its device's first, and shows that to peers. */
void qp_take_path(struct qp *qp, const struct ibv_qp_attr *attr);

/* Follows a change of a port's GIDs or P_Keys. */
void qp_follow_tables(struct qp *qp);

/* Checks the paths in @merged, the QP's attributes with those of @given that @mask names. */
int qp_check_paths(const struct qp *qp, struct ibv_qp_attr *merged, const struct ibv_qp_attr *given,
		   int mask);

/* As migrate() of struct transport_ops. */
void qp_migrate(struct transport *transport);

/* Arms or migrates a QP that has an alternate path. Returns false if it must drop the packet. */
bool qp_follow_peer(struct qp *qp, const struct arrival *arrival);
