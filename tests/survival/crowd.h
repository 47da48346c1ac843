/*
 * The workers of kills.c. Each is connected to every other twice: by verbs alone, and by rdma_cm.
 */
#pragma once

#include <stdatomic.h>

#include "fabric.h"

#define WORKERS 5

/* What one worker tells another, and the test, about their connections. */
struct notice {
	struct address address;
	_Atomic uint64_t offered_to, connected_to; /* The lives of both, from pair_of(). */
	_Atomic uint64_t rounds;
	_Atomic uint64_t called; /* The lives of both, when an rdma_cm call last carried data. */
};

/* Shared by all. A worker's life number changes just before it is killed. */
struct board {
	_Atomic uint32_t lives[WORKERS];
	_Atomic uint32_t listening[WORKERS]; /* The life that is. */
	_Atomic uint32_t dead_calls[WORKERS]; /* Those to a dead peer that have not ended yet. */
	_Atomic uint64_t killed_ns[WORKERS];
	_Atomic uint64_t slowest_news_ns, news_count;
	struct notice notices[WORKERS][WORKERS];
};

extern struct board *board;

struct identity {
	int index;
	uint32_t life;
};

static inline bool is_doomed(struct identity worker)
{
	return board->lives[worker.index] != worker.life;
}

static inline uint64_t pair_of(int a, int b)
{
	return (uint64_t)board->lives[a < b ? a : b] << 32 | board->lives[a < b ? b : a];
}

/* A survivor has just been told that @peer has died. */
static inline void note_news_of(int peer)
{
	uint64_t killed_ns = board->killed_ns[peer], slowest_ns = board->slowest_news_ns;
	uint64_t delay_ns = clock_now_ns() - killed_ns;

	board->news_count++;
	while (delay_ns > slowest_ns &&
	       !atomic_compare_exchange_weak(&board->slowest_news_ns, &slowest_ns, delay_ns))
		continue;
}

/* Both take a struct identity, and never return. */
void *work_with_verbs(void *self);
void *work_with_rdma_cm(void *self);
