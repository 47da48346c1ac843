/*
 * One of the demo's two processes: an RC QP, a registered buffer, and a socket to the other
 * process. On any failure these functions say why and exit.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/util.h"
#include "tools/common/die.h"

#define QUEUE_DEPTH 16

struct side_address {
	uint64_t buffer;
	uint32_t rkey;
	uint32_t qpn;
	uint32_t lid;
};

struct side {
	bool is_client;
	int socket;
	struct side_address self, peer;
	uint8_t *buffer;

	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
};

/* The caller has set `is_client` and `socket`. Returns when both sides can send. */
void side_connect(struct side *side, size_t buffer_size);
void side_close(struct side *side);

/* Gives the @size bytes at @data to the other process, and replaces them with what it gave. */
void side_swap(struct side *side, void *data, size_t size);
/* Returns when the other process has called it too. */
void side_meet(struct side *side);

/* A remote operation uses the same @offset in both buffers. An atomic adds 1. */
void side_post(struct side *side, enum ibv_wr_opcode opcode, size_t offset, uint32_t length);
void side_post_receive(struct side *side, size_t offset, uint32_t length);
/* Waits for one successful completion. */
void side_wait(struct side *side, struct ibv_cq *cq);
