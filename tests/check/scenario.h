/*
 * A scenario is a program with one mistake, and the nearest correct one: `wrong` says which it is
 * to be. The first must give a certain finding and no other rule's, and the second none at all. The
 * findings of all processes are read back from the file of --report.
 */
#pragma once

#include "harness.h"

struct scenario {
	void (*play)(bool wrong);
	const char *severity, *rule;
	const char *pattern; /* A glob in "call: message; request; label...; suppression". */
	const char *consequence; /* Another rule that the mistake may break too, or NULL. */
	bool is_once; /* Only one process may report it. */
};

void make_the_mistake(void **state);
void avoid_the_mistake(void **state);

/* Two rows of a table of cases: SCENARIO(function, severity, rule, pattern ). */
#define SCENARIO(function, ...)                                            \
	NAMED_CASE(#function "/wrong", make_the_mistake,                   \
		   (&(struct scenario){ .play = function, __VA_ARGS__ })), \
		NAMED_CASE(#function "/right", avoid_the_mistake,          \
			   (&(struct scenario){ .play = function }))

/* One row, for a correct program that has no faulty twin. */
#define SILENT(function) \
	NAMED_CASE(#function, avoid_the_mistake, (&(struct scenario){ .play = (function) }))

/* Returns when there is a finding if @wrong, and otherwise when there would long have been one. */
void let_it_hang(bool wrong);

/* Asserts that a call which returns an errno fails, with @error, exactly if @wrong. */
#define fails_if(wrong, error, call) assert_int_equal(call, (wrong) ? (error) : 0)
#define sent_unless(wrong, status, e) expect_send(e, 0, (wrong) ? IBV_WC_##status : IBV_WC_SUCCESS)
