#include "control/settings/injection.h"

#include <ctype.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/number.h"
#include "base/random.h"

#define BLANKS " \t\r\n"
#define MAX_FAULT_LENGTH 100
#define MAX_ERRNO 255

#define MIN_RATE 1e3
#define MAX_RATE 1e13

#define EXPECTED_FAULT                                                                         \
	"drop=, reorder=, duplicate=, corrupt=, delay=, rate=, lazy, none, send=, recv= or a " \
	"call that can fail, as in ibv_reg_mr=ENOMEM@3,"
#define EXPECTED_TIMES ", then @N, @N-M or @N+ if not just the first is to fail,"

static const char *const target_names[TARGET_COUNT] = { [TARGET_SEND] = "send",
							[TARGET_RECV] = "recv",
#define X(name) [TARGET_##name] = #name,
							FAILABLE_CALLS(X)
#undef X
};

/* clang-format off */
#define SEND_STATUSES(X) \
	X(LOC_LEN_ERR) X(LOC_QP_OP_ERR) X(LOC_PROT_ERR) X(MW_BIND_ERR) X(BAD_RESP_ERR) \
	X(REM_INV_REQ_ERR) X(REM_ACCESS_ERR) X(REM_OP_ERR) X(RETRY_EXC_ERR) \
	X(RNR_RETRY_EXC_ERR) X(FATAL_ERR) X(GENERAL_ERR)
#define STATUS_ENTRY(name) [IBV_WC_##name] = #name,
#define STATUS_WORD(name) " " #name
/* clang-format on */

static const char *const status_names[] = { SEND_STATUSES(STATUS_ENTRY) };

const char *target_name(enum target target)
{
	return target_names[target];
}

const char *exact_failure_outcome(const struct exact_failure *failure)
{
	return failure->target > TARGET_RECV ? strerrorname_np(failure->outcome) :
					       status_names[failure->outcome];
}

static char *trim(char *text)
{
	size_t length;

	text += strspn(text, BLANKS);
	for (length = strlen(text); length && strchr(BLANKS, text[length - 1]); length--)
		text[length - 1] = '\0';
	return text;
}

/* Ends @text at its first @mark, and returns what follows that, or NULL. */
static char *split(char *text, char mark)
{
	char *rest = strchr(text, mark);

	if (!rest)
		return NULL;
	*rest = '\0';
	return trim(rest + 1);
}

/* Returns the unit that follows, or NULL. strtod() would go by the host program's locale. */
static const char *parse_decimal(const char *text, double *value)
{
	double divisor = 0;
	bool has_digit = false;

	for (*value = 0; isdigit((unsigned char)*text) || (*text == '.' && !divisor); text++) {
		if (*text == '.') {
			divisor = 1;
			continue;
		}
		*value = *value * 10 + (*text - '0');
		divisor *= 10;
		has_digit = true;
	}
	if (divisor)
		*value /= divisor;
	return has_digit ? text + strspn(text, BLANKS) : NULL;
}

static const char *parse_chance(const char *text, uint64_t *chance)
{
	double percent;
	const char *unit = parse_decimal(text, &percent);

	if (!unit || (strcmp(unit, "%") != 0 && (*unit || percent)) || percent > 100)
		return "a percentage from 0% to 100%, such as 0.5%,";
	*chance = (uint64_t)(percent / 100 * (double)CERTAINTY);
	return NULL;
}

static const char *parse_delay(const char *text, uint64_t *delay_ns)
{
	static const struct {
		const char *name;
		double ns;
	} units[] = { { "ns", 1 },	  { "us", 1e3 }, { "\u00b5s", 1e3 },
		      { "\u03bcs", 1e3 }, { "ms", 1e6 }, { "s", 1e9 } };
	double value;
	const char *unit = parse_decimal(text, &value);

	for (size_t i = 0; unit && i < ARRAY_SIZE(units); i++) {
		if ((!strcasecmp(unit, units[i].name) || (!*unit && !value)) &&
		    value * units[i].ns <= (double)MAX_DELAY_NS) {
			*delay_ns = (uint64_t)(value * units[i].ns + 0.5);
			return NULL;
		}
	}
	return "a time of up to 10s, in ns, us, ms or s,";
}

static const char *parse_rate(const char *text, uint64_t *rate)
{
	static const char accepted[] = "a rate from 1kbit to 10000Gbit, in kbit, Mbit or Gbit,";
	static const char prefixes[] = "kmgt";
	double value;
	const char *unit = parse_decimal(text, &value);
	const char *prefix = unit && *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;

	if (!prefix)
		return accepted;
	for (const char *at = prefixes; at <= prefix; at++)
		value *= 1000;
	unit++;
	/* A capital B would be bytes. */
	if ((strcasecmp(unit, "bit") != 0 && strcasecmp(unit, "bit/s") != 0 &&
	     strcmp(unit, "bps") != 0 && strcmp(unit, "b/s") != 0) ||
	    value < MIN_RATE || value > MAX_RATE)
		return accepted;
	*rate = (uint64_t)(value + 0.5);
	return NULL;
}

static enum target find_target(const char *name)
{
	static const char *const forms[] = { "", "_ex", "_iova", "_iova2" };

	for (enum target target = TARGET_SEND; target < TARGET_COUNT; target++) {
		size_t length = strlen(target_names[target]);

		if (strncasecmp(name, target_names[target], length) != 0)
			continue;
		for (size_t i = 0; i < (target > TARGET_RECV ? ARRAY_SIZE(forms) : 1); i++) {
			if (!strcasecmp(name + length, forms[i]))
				return target;
		}
	}
	return TARGET_NONE;
}

/* These two return 0 for a name that they do not know. */

static int find_errno(const char *name)
{
	uint64_t number;

	if (parse_number(name, 1, MAX_ERRNO, &number))
		return strerrorname_np((int)number) ? (int)number : 0;
	if (!strcasecmp(name, "ENOTSUP"))
		return ENOTSUP;
	if (!strcasecmp(name, "EWOULDBLOCK"))
		return EWOULDBLOCK;
	for (int error = 1; error <= MAX_ERRNO; error++) {
		if (strerrorname_np(error) && !strcasecmp(name, strerrorname_np(error)))
			return error;
	}
	return 0;
}

static int find_status(const char *name)
{
	static const char prefix[] = "IBV_WC_";
	uint64_t number = 0;

	parse_number(name, 1, ARRAY_SIZE(status_names), &number);
	if (!strncasecmp(name, prefix, strlen(prefix)))
		name += strlen(prefix);
	for (size_t status = 0; status < ARRAY_SIZE(status_names); status++) {
		if (status_names[status] &&
		    (status == number || !strcasecmp(name, status_names[status])))
			return (int)status;
	}
	return 0;
}

static bool parse_times(char *text, struct exact_failure *failure)
{
	const char *beyond = split(text, '+');
	const char *last = beyond ? NULL : split(text, '-');

	if (!parse_number(trim(text), 1, UINT64_MAX, &failure->first))
		return false;
	failure->last = beyond ? UINT64_MAX : failure->first;
	if (beyond)
		return !*beyond;
	return !last || parse_number(last, failure->first, UINT64_MAX, &failure->last);
}

static const char *parse_exact(struct injection *injection, enum target target, char *value)
{
	struct exact_failure failure = { .target = target, .first = 1, .last = 1 };
	char *times = split(value, '@');
	bool has_good_times = !times || parse_times(times, &failure);

	failure.outcome = (target > TARGET_RECV ? find_errno : find_status)(trim(value));
	if (target == TARGET_RECV && (!has_good_times || (failure.outcome != IBV_WC_LOC_LEN_ERR &&
							  failure.outcome != IBV_WC_LOC_PROT_ERR)))
		return "LOC_LEN_ERR or LOC_PROT_ERR" EXPECTED_TIMES;
	if (!failure.outcome || !has_good_times)
		return target == TARGET_SEND ? "one of" SEND_STATUSES(STATUS_WORD) EXPECTED_TIMES :
					       "an errno such as ENOMEM" EXPECTED_TIMES;
	if (injection->exact_count == MAX_EXACT_FAILURES)
		return "at most 32 exact failures, and so nothing";
	injection->exact[injection->exact_count++] = failure;
	return NULL;
}

static const char *parse_fault(struct injection *injection, char *text)
{
	struct packet_faults *packets = &injection->packets;
	const struct {
		const char *name;
		const char *(*parse)(const char *text, uint64_t *value);
		uint64_t *value;
	} amounts[] = {
		{ "drop", parse_chance, &packets->drop },
		{ "reorder", parse_chance, &packets->reorder },
		{ "duplicate", parse_chance, &packets->duplicate },
		{ "corrupt", parse_chance, &packets->corrupt },
		{ "delay", parse_delay, &packets->delay_ns },
		{ "rate", parse_rate, &packets->rate },
	};
	char *value = split(text, '=');
	char *name = trim(text), nothing[] = "";
	enum target target = find_target(name);

	for (size_t i = 0; i < ARRAY_SIZE(amounts); i++) {
		if (!strcasecmp(name, amounts[i].name))
			return amounts[i].parse(value ? value : nothing, amounts[i].value);
	}
	if (target)
		return parse_exact(injection, target, value ? value : nothing);
	if (value || (strcasecmp(name, "lazy") != 0 && strcasecmp(name, "none") != 0))
		return EXPECTED_FAULT;
	if (!strcasecmp(name, "none"))
		*injection = (struct injection){ 0 };
	else
		injection->is_lazy = true;
	return NULL;
}

const char *injection_parse(struct injection *injection, const char *spec)
{
	static _Thread_local char phrase[LOG_LINE_MAX / 2];
	struct injection parsed = { 0 };

	if (!spec[strspn(spec, "," BLANKS)])
		return "a list of faults, such as drop=1%,delay=50us";
	while (*(spec += strspn(spec, "," BLANKS))) {
		int length = (int)min_u64(strcspn(spec, ","), MAX_FAULT_LENGTH + 1);
		char text[MAX_FAULT_LENGTH + 2];
		const char *accepted;

		snprintf(text, sizeof(text), "%.*s", length, spec);
		accepted = length > MAX_FAULT_LENGTH ? EXPECTED_FAULT : parse_fault(&parsed, text);
		if (accepted) {
			snprintf(phrase, sizeof(phrase), "%s in place of '%.*s'", accepted, length,
				 spec);
			return phrase;
		}
		spec += length;
	}
	parsed.packets.seed = injection->packets.seed;
	parsed.has_seed = injection->has_seed;
	*injection = parsed;
	return NULL;
}

bool injection_lacks_seed(const struct injection *injection)
{
	return !injection->has_seed &&
	       (injection->is_lazy || packet_faults_use_chance(&injection->packets));
}

uint64_t injection_choose_seed(void)
{
	uint64_t seed = hash_u64(clock_read_ns(CLOCK_REALTIME) + (uint64_t)getpid()) % 1000000000;

	log_error("to repeat these faults, use --seed %" PRIu64, seed);
	return seed;
}
