/* A request's access to memory, and the report of two that race. */
#pragma once

#include <infiniband/verbs.h>

#include "check/report/findings.h"

struct access {
	uint64_t address; /* In the terms of the request. */
	uint32_t length;
	uint32_t qpn;
	int32_t pid;
	uint32_t thread;
	uint16_t stack; /* In this process's numbering. */
	uint8_t opcode; /* enum ibv_wr_opcode */
};

static inline bool ranges_meet(uint64_t first, uint64_t first_length, uint64_t second,
			       uint64_t second_length)
{
	return first_length && second_length &&
	       (first - second < second_length || second - first < first_length);
}

struct race {
	enum rule rule;
	bool may_be_meant;
	const struct access *first, *second;
	const char *relation; /* What the second does to the first. */
	const char *remedy;
};

void race_report(const struct race *race);
