/*
 * Messages on stderr, one line each. The function that knows the cause of a failure logs it, once,
 * with the values involved. Control characters in a message are shown as '?'. Logging keeps errno,
 * allocates nothing and is no cancellation point.
 */
#pragma once

#include "base/rule.h"
#include "base/util.h"

#define LOG_LINE_MAX 1024

struct breach {
	enum rule rule;
	uint32_t qpn; /* The QP whose transport found it, or 0 if it makes the current call fail. */
	uint32_t value; /* The key, for a rule about keys; the expected PSN, for one about those. */
};

/* The value of a breach with no QP, if the call goes on all the same. Its text starts with that. */
#define BREACH_IS_TOLERATED 1

/* Explains a refusal or a drop, if the user asked for that with VERBENA_LOG=1 or --check. */
void log_breach(struct breach breach, const char *format, ...) PRINTF_LIKE(2, 3)
	__attribute__((cold));

/* The checker's ear. It may be called under any lock. */
extern void (*log_listener)(struct breach breach, const char *text);

/* For a cause that is no mistake of the program's. */
#define log_reason(...) log_breach((struct breach){ .rule = RULE_CALL_FAILED }, __VA_ARGS__)

/* These log a reason, and have the value of @error. */
#define log_fail(error, ...) (log_reason(__VA_ARGS__), (error))

/* The call that the program is making breaks a rule. */
#define log_refusal(error, broken, ...) \
	(log_breach((struct breach){ .rule = (broken) }, __VA_ARGS__), (error))

/* It does, but hardware lets it pass, and so does the device. */
#define log_mistake(broken, verb, ...)                                                \
	log_breach((struct breach){ .rule = (broken), .value = BREACH_IS_TOLERATED }, \
		   verb ": " __VA_ARGS__)

/*
 * A request or a packet does. The text starts with the QP's number. Call it under the engine's
 * lock.
 */
#define log_fault(broken, number, ...) \
	log_breach((struct breach){ .rule = (broken), .qpn = (number) }, __VA_ARGS__)

/* Always printed: for trouble that the program cannot explain, such as an unreachable fabric. */
void log_error(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((cold));

/* Done at start-up too. Logging never calls getenv(), which could race with the host's setenv(). */
void log_read_environment(void);
