#include "harness.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* SIGALRM ends a program whose case hangs inside a verb. */
#define CASE_LIMIT_S (3 * PATIENCE_MS / 1000)

struct harness_options harness_options;

static uint64_t pattern_word(uint64_t seed, size_t offset)
{
	/* No byte is zero, so a pattern never passes for untouched memory. */
	return hash_u64(hash_u64(seed ^ harness_options.seed << 32) + offset) | 0x0101010101010101;
}

void pattern_fill(void *memory, size_t length, uint64_t seed)
{
	uint8_t *bytes = memory;
	size_t whole = length & ~(size_t)7;
	uint64_t tail = pattern_word(seed, whole);

	for (size_t i = 0; i < whole; i += 8) {
		uint64_t word = pattern_word(seed, i);

		memcpy(bytes + i, &word, 8);
	}
	memcpy(bytes + whole, &tail, length - whole);
}

bool pattern_matches(const void *memory, size_t length, uint64_t seed)
{
	const uint8_t *bytes = memory;

	for (size_t i = 0; i < length; i += 8) {
		uint64_t word = pattern_word(seed, i);

		if (length - i >= 8 ? memcmp(bytes + i, &word, 8) != 0 :
				      memcmp(bytes + i, &word, length - i) != 0) {
			fprintf(stderr, "pattern %llu is broken in the word at %zu of %zu bytes\n",
				(unsigned long long)seed, i, length);
			return false;
		}
	}
	return true;
}

size_t count_leading_zeros(const void *memory, size_t length)
{
	const uint8_t *bytes = memory;
	size_t count = 0;

	while (count < length && !bytes[count])
		count++;
	return count;
}

void sleep_ms(unsigned int ms)
{
	struct timespec left = timespec_from_ns(ms * NS_PER_MS);

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

bool readable_within(int fd, int ms)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };
	int ready;

	do
		ready = poll(&wanted, 1, ms);
	while (ready < 0 && errno == EINTR);
	return ready > 0;
}

uint64_t patience_deadline(void)
{
	return clock_now_ns() + PATIENCE_MS * NS_PER_MS;
}

void keep_waiting(uint64_t deadline_ns)
{
	uint64_t now_ns = clock_now_ns();

	if (now_ns > deadline_ns)
		fail_msg("still waiting after %d ms", PATIENCE_MS);
	/* Spin through short waits only, to leave the cores to other tests. */
	if (deadline_ns - now_ns < (PATIENCE_MS - 10) * NS_PER_MS)
		sleep_ms(1);
}

static int forbid_direct_copy(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog program = { .len = ARRAY_SIZE(code), .filter = code };

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

struct in_addr roce_address(unsigned int number)
{
	return (struct in_addr){ htonl(IN_LOOPBACKNET << 24 | harness_options.test_pid << 2 |
				       number) };
}

void use_roce(const char *fabric, unsigned int number)
{
	const struct in_addr address = roce_address(number);
	char text[INET_ADDRSTRLEN];

	setenv("VERBENA_FABRIC", fabric, 1);
	setenv("VERBENA_ROCE", inet_ntop(AF_INET, &address, text, sizeof(text)), 1);
}

int harness_setup(void **state)
{
	alarm(CASE_LIMIT_S);
	return 0;
}

int harness_teardown(void **state)
{
	unsetenv("CMOCKA_TEST_ABORT");
	close_all_endpoints();
	peer_kill_all();
	alarm(0);
	return 0;
}

static const char *skip_reason = "";

void skip_if(bool condition, const char *reason)
{
	if (!condition)
		return;
	skip_reason = reason;
	skip();
}

/* cmocka 1.1.5 reports a skipped case as "not ok N # SKIP NAME", which Meson takes for a failure.
 */
static ssize_t write_report(void *unused, const char *line, size_t size)
{
	bool skipped = size > 4 && !memcmp(line, "not ", 4) && memmem(line, size, "# SKIP", 6);
	ssize_t written = skipped ? dprintf(STDOUT_FILENO, "%.*s%s%s\n", (int)size - 5, line + 4,
					    *skip_reason ? ": " : "", skip_reason) :
				    write(STDOUT_FILENO, line, size);

	if (skipped)
		skip_reason = "";
	return written < 0 ? 0 : (ssize_t)size;
}

static int run_matching(const struct CMUnitTest *cases, size_t count, const char *pattern)
{
	struct CMUnitTest *chosen = calloc(count, sizeof(*chosen));
	size_t matches = 0;
	int failures = 1;

	for (size_t i = 0; chosen && i < count; i++) {
		if (!fnmatch(pattern, cases[i].name, FNM_EXTMATCH))
			chosen[matches++] = cases[i];
	}
	if (matches)
		failures = _cmocka_run_group_tests(program_invocation_short_name, chosen, matches,
						   NULL, NULL);
	else
		fprintf(stderr, "no case matches %s\n", pattern);
	free(chosen);
	return failures != 0;
}

static bool setting_has(const char *variable, const char *text)
{
	const char *value = getenv(variable);

	return value && strstr(value, text);
}

static void read_settings(void)
{
	struct harness_options *o = &harness_options;

	o->is_lossy = setting_has("VERBENA_FAULT", "drop=");
	o->is_checked = getenv("VERBENA_CHECK");
	o->may_copy_directly = !setting_has("VERBENA_DIRECT_COPY", "off") &&
			       !getenv("VERBENA_FAULT") && !o->is_checked;
}

int harness_run(const struct CMUnitTest *cases, size_t count, int argc, char **argv)
{
	const char *seed = getenv("VERBENA_TEST_SEED");
	const char *pattern = "*";

	harness_options.test_pid = getpid();
	read_settings();
	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--loopback")) {
			harness_options.loopback = true;
		} else if (!strcmp(argv[i], "--extended")) {
			harness_options.extended = true;
		} else if (!strcmp(argv[i], "--udp")) {
			harness_options.udp = true;
			harness_options.may_copy_directly = false;
			use_roce("near", 0);
		} else if (!strcmp(argv[i], "--forbid-direct-copy")) {
			harness_options.may_copy_directly = false;
			if (forbid_direct_copy()) {
				printf("1..0 # SKIP no seccomp filters: %s\n", strerror(errno));
				return 0;
			}
		} else if (argv[i][0] == '-') {
			fprintf(stderr, "unknown option %s: see harness.h\n", argv[i]);
			return 2;
		} else {
			pattern = argv[i];
		}
	}
	harness_options.seed = seed ? strtoull(seed, NULL, 0) : 1;
	stdout = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_report });
	/* A child must not inherit half a line. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("# seed %llu\n", (unsigned long long)harness_options.seed);
	return run_matching(cases, count, pattern);
}
