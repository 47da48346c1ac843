/*
 * What every behaviour test includes. The tests are ordinary verbs programs: they know nothing of
 * the library's insides, and use the first device that they find.
 *
 *	static void write_arrives(void **state)
 *	{
 *		struct endpoint *a = open_pair(.type = IBV_QPT_UC), *b = a->other;
 *
 *		pattern_fill(a->buf, 100, 1);
 *		...
 *	}
 *
 * A helper that cannot do its job fails the case. Endpoints and peers are closed after each case.
 */
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#include <infiniband/verbs.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/util.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* How long to wait for something that must happen. Only a failing case ever waits this long. */
#ifndef PATIENCE_MS
#define PATIENCE_MS 60000
#endif
/* How long to watch for something that must not happen. */
#define QUIET_MS 30

#include "peer.h"

#include "endpoint.h"
#include "traffic.h"

/* A row of the table of cases. With CASE_WITH(), *state is @argument. */
#define CASE(function) NAMED_CASE(#function, function, NULL)
#define CASE_WITH(function, label, argument) NAMED_CASE(#function "/" label, function, argument)
#define NAMED_CASE(name, function, argument)                                        \
	{                                                                           \
		name, function, harness_setup, harness_teardown, (void *)(argument) \
	}

/* Cases that read an opcode with opcode_of(). */
#define CASE_FOR(function, opcode) \
	CASE_WITH(function, #opcode, &(enum ibv_wr_opcode){ IBV_WR_##opcode })

static inline enum ibv_wr_opcode opcode_of(void **state)
{
	return *(enum ibv_wr_opcode *)*state;
}

/* Cases that read their QP type with type_of(). */
#define CASE_ON(function, type) CASE_WITH(function, #type, &(enum ibv_qp_type){ IBV_QPT_##type })
#define CASE_ON_RC_UC(function) CASE_ON(function, RC), CASE_ON(function, UC)
#define CASE_ON_RC_UC_UD(function) CASE_ON_RC_UC(function), CASE_ON(function, UD)

static inline enum ibv_qp_type type_of(void **state)
{
	return *(enum ibv_qp_type *)*state;
}

/*
 * The body of main(). The command line is [OPTION...] [PATTERN], where PATTERN selects cases by
 * name, with *, ? and !(this|that).
 *
 *	--loopback		open_peer() and open_pair() stay in this process
 *	--extended		post_send() uses ibv_wr_*()
 *	--udp			the port is RoCE, and children are in another fabric
 *	--forbid-direct-copy	a seccomp filter answers process_vm_readv/writev with EPERM
 */
#define RUN_CASES(cases, argc, argv) harness_run(cases, ARRAY_SIZE(cases), argc, argv)

struct harness_options {
	bool loopback, extended, udp;
	/* These follow from the options of `verbena run`. */
	bool is_lossy, is_checked, may_copy_directly;
	pid_t test_pid;
	uint64_t seed; /* $VERBENA_TEST_SEED, or 1. */
};

extern struct harness_options harness_options;

/*
 * Leaves a case out of one column of the matrix, where what it expects cannot hold. Call these in
 * the test's own thread. A case that waits for a message on UC or UD is left out of loss by
 * expect_recv().
 */
#define skip_under_loss(reason) skip_if(harness_options.is_lossy, reason)
#define skip_over_udp(reason) skip_if(harness_options.udp, reason)
#define skip_under_check(reason) skip_if(harness_options.is_checked, reason)
#ifdef __SANITIZE_ADDRESS__
#define skip_with_sanitizer(reason) skip_if(true, "AddressSanitizer: " reason)
#else
#define skip_with_sanitizer(reason) skip_if(false, reason)
#endif
void skip_if(bool condition, const char *reason);

#define UNRELIABLE "UC and UD repair no loss"
#define NO_TIMEOUT "with a timeout of 0, nothing repairs the loss of a last packet"
#define FEW_RETRIES "each loss takes a retry, and it has too few"

/* Each loss at the end of a message costs an ACK timeout, so under loss that is short. */
#define USUAL_TIMEOUT (harness_options.is_lossy ? 8 : 14)

/* A counter of this process's fabric, by its name in `verbena status --json`. */
uint64_t fabric_counter(const char *name);
/* Whether both the column and the kernel let the endpoint's process copy to and from another. */
bool expects_direct_copy(struct endpoint *from, pid_t to);

int harness_run(const struct CMUnitTest *cases, size_t count, int argc, char **argv);
/*
 * Has this process join @fabric with RoCE, from its next use of verbs. Each run of a test has its
 * own loopback addresses, and @number, which is less than 4, chooses one.
 */
void use_roce(const char *fabric, unsigned int number);
struct in_addr roce_address(unsigned int number);
int harness_setup(void **state);
int harness_teardown(void **state);

/* Asserts that a verb which returns an object refused, with @error in errno. */
#define assert_refused(call, error)             \
	do {                                    \
		errno = 0;                      \
		assert_null(call);              \
		assert_int_equal(errno, error); \
	} while (0)

/* Each byte of a pattern depends on the seed and on its position. */
void pattern_fill(void *memory, size_t length, uint64_t seed);
bool pattern_matches(const void *memory, size_t length, uint64_t seed);
/* The offset of the first byte that is not zero, or @length. */
size_t count_leading_zeros(const void *memory, size_t length);

#define assert_pattern(memory, length, seed) assert_true(pattern_matches(memory, length, seed))
#define assert_zeros(memory, length) assert_int_equal(count_leading_zeros(memory, length), length)

void sleep_ms(unsigned int ms);
bool readable_within(int fd, int ms);

/* A turn of a polling loop: it lets others run, and fails the case when time is up. */
uint64_t patience_deadline(void);
void keep_waiting(uint64_t deadline_ns);

/* Polls a condition until it holds. */
#define wait_until(condition)                                         \
	for (uint64_t deadline_ = patience_deadline(); !(condition);) \
	keep_waiting(deadline_)
