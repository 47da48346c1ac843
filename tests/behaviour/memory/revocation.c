/* Once the owner has withdrawn access to its memory, no peer touches it. */
#include "harness.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SIZE (4 * MIB)
#define ROUNDS 15
#define REUSED 0xfe /* No pattern holds an even byte. */

static void move_to_error(struct endpoint *owner)
{
	set_state(owner, IBV_QPS_ERR);
}

struct race {
	enum ibv_wr_opcode opcode;
	void (*withdraw)(struct endpoint *owner);
	bool stops_requester;
};

static struct endpoint *start_requester(struct request *job)
{
	struct endpoint *owner = open_pair(.size = SIZE, .timeout = 8,
					   .retry_cnt = harness_options.is_lossy ? 7 : 0);

	job->rkey = register_extra(owner, 0, SIZE, FULL_ACCESS).rkey;
	pattern_fill((job->opcode == IBV_WR_RDMA_READ ? owner : owner->other)->buf, SIZE, 1);
	warm_up(owner->other);
	return owner;
}

/* From the end, where a copy that is still running has yet to come. */
static void reuse_memory(struct endpoint *owner)
{
	for (size_t end = SIZE; end; end -= KIB)
		memset(owner->buf + end - KIB, REUSED, KIB);
}

static void assert_untouched(struct endpoint *owner)
{
	assert_int_equal(owner->buf[0], REUSED);
	assert_int_equal(memcmp(owner->buf, owner->buf + 1, SIZE - 1), 0);
	assert_null(memchr(owner->other->buf, REUSED, SIZE));
}

static void run_races(const struct race *race)
{
	uint64_t random = harness_options.seed;

	for (int round = 0; round < ROUNDS; round++) {
		struct request job = { .opcode = race->opcode, .length = round % 3 ? SIZE : KIB };
		struct endpoint *owner = start_requester(&job), *requester = owner->other;
		uint8_t *target = race->opcode == IBV_WR_RDMA_READ ? requester->buf : owner->buf;

		start_in(requester, repeat_until_refused, &job, sizeof(job));
		wait_until(load_word(target));
		usleep(random_next(&random) % 2000);
		if (race->stops_requester)
			peer_stop(requester->peer);
		race->withdraw(owner);
		reuse_memory(owner);
		peer_continue(requester->peer);
		finish_in(requester, &job, sizeof(job));
		assert_untouched(owner);
		close_endpoint(requester);
		close_endpoint(owner);
	}
}

static void withdrawal_wins_the_race(void **state)
{
	bool copies_directly = expects_direct_copy(open_pair()->other, getpid());
	uint64_t copies_before = fabric_counter("direct_copies");

	run_races(*state);
	if (copies_directly)
		assert_true(fabric_counter("direct_copies") > copies_before);
}

static void try_again_and_again(struct endpoint *e, void *argument)
{
	const struct request *job = argument;

	for (int i = 0; i < 1000; i++) {
		sleep_ms(5);
		assert_int_equal(send_request(e, job), 0);
		if (wait_cq(e->send_cq).status != IBV_WC_SUCCESS)
			break;
	}
	getppid(); /* Tells the tracer that no direct copy is coming. */
}

/* Runs the traced thread to the brink of a direct copy, as a breakpoint there would. */
static bool run_to_direct_copy(pid_t pid)
{
	for (;;) {
		struct __ptrace_syscall_info call = { 0 };

		assert_int_equal(waitpid(pid, NULL, 0), pid);
		assert_true(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call) > 0);
		if (call.op == PTRACE_SYSCALL_INFO_ENTRY) {
			if (call.entry.nr == SYS_process_vm_writev ||
			    call.entry.nr == SYS_process_vm_readv)
				return true;
			if (call.entry.nr == SYS_getppid)
				return false;
		}
		assert_return_code(ptrace(PTRACE_SYSCALL, pid, 0, 0), errno);
	}
}

static void deregistration_disarms_a_copy_at_a_breakpoint(void **state)
{
	struct request job = { .opcode = opcode_of(state), .length = KIB };
	struct endpoint *owner = start_requester(&job), *requester = owner->other;
	pid_t pid = requester->peer->pid;

	skip_if(!expects_direct_copy(requester, getpid()), "there is no direct copy here");
	complete_send(requester, job.opcode, .length = KIB, .rkey = job.rkey);
	skip_if(ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_TRACESYSGOOD), "ptrace() is forbidden");
	assert_return_code(ptrace(PTRACE_INTERRUPT, pid, 0, 0), errno);
	start_in(requester, try_again_and_again, &job, sizeof(job));
	assert_true(run_to_direct_copy(pid));
	deregister_extra(owner);
	reuse_memory(owner);
	assert_return_code(ptrace(PTRACE_DETACH, pid, 0, 0), errno);
	finish_in(requester, &job, sizeof(job));
	assert_untouched(owner);
	assert_state(requester, IBV_QPS_ERR);
}

#define RACE(label, opcode, ...)                               \
	CASE_WITH(withdrawal_wins_the_race, label "/" #opcode, \
		  (&(struct race){ IBV_WR_##opcode, __VA_ARGS__ }))

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		RACE("dereg", RDMA_WRITE, deregister_extra, false),
		RACE("dereg", RDMA_READ, deregister_extra, false),
		RACE("dereg_while_stopped", RDMA_WRITE, deregister_extra, true),
		RACE("dereg_while_stopped", RDMA_READ, deregister_extra, true),
		RACE("error_state", RDMA_WRITE, move_to_error, false),
		RACE("destroy_qp", RDMA_WRITE, destroy_qp, false),
		RACE("destroy_qp_while_stopped", RDMA_READ, destroy_qp, true),
		CASE_FOR(deregistration_disarms_a_copy_at_a_breakpoint, RDMA_WRITE),
		CASE_FOR(deregistration_disarms_a_copy_at_a_breakpoint, RDMA_READ),
	};

	return RUN_CASES(cases, argc, argv);
}
