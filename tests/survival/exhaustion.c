/*
 * Memory or descriptors run out, in a program or in its agent, at each point of an errand in turn.
 * A step may fail, with an errno. The program must be able to undo the rest while the shortage
 * lasts, and then to run the whole errand.
 */
#include <limits.h>
#include <sys/resource.h>

#include "errand.h"

/* More than any step takes. */
#define MAX_ALLOWANCE 200

struct shortage {
	bool of_memory, in_agent;
};

struct trial {
	struct shortage shortage;
	size_t step;
	int allowance;
	pid_t victim;
	struct rlimit usual_limit;
	bool is_imposed;
	bool was_felt;
};

static struct trial trial;

/* The limit under which the process can open exactly @spare more descriptors. */
static rlim_t limit_for(pid_t pid, int spare)
{
	for (rlim_t fd = 0;; fd++) {
		char path[64], target;

		snprintf(path, sizeof(path), "/proc/%d/fd/%lu", pid, (unsigned long)fd);
		if (readlink(path, &target, 1) < 0 && !spare--)
			return fd;
	}
}

static void impose(void)
{
	struct rlimit limit;

	trial.victim = trial.shortage.in_agent ? scarcity()->agent : getpid();
	trial.is_imposed = true;
	if (trial.shortage.of_memory) {
		scarcity()->allowance = trial.allowance;
		scarcity()->victim = trial.victim;
		return;
	}
	assert_return_code(prlimit(trial.victim, RLIMIT_NOFILE, NULL, &trial.usual_limit), errno);
	limit = (struct rlimit){ limit_for(trial.victim, trial.allowance),
				 trial.usual_limit.rlim_max };
	assert_return_code(prlimit(trial.victim, RLIMIT_NOFILE, &limit, NULL), errno);
}

static void lift(void)
{
	if (!trial.is_imposed)
		return;
	trial.is_imposed = false;
	scarcity()->victim = 0;
	if (trial.shortage.of_memory)
		trial.was_felt |= scarcity()->allowance < 0;
	else
		assert_return_code(prlimit(trial.victim, RLIMIT_NOFILE, &trial.usual_limit, NULL),
				   errno);
}

void errand_stalls(void)
{
	lift();
}

/*
 * librdmacm makes ENODEV of any failure to list or open the devices. rdma_connect() does not wait
 * for the agent, so a request that it has no memory for is reported as one that was lost.
 */
static bool tells_of_shortage(int error)
{
	if (error == ETIMEDOUT)
		return trial.shortage.in_agent && trial.shortage.of_memory;
	return error == ENOMEM || error == EMFILE || error == ENFILE ||
	       (error == ENODEV && strstr(errand_steps[trial.step].name, "cm_"));
}

static void take_steps(size_t first, size_t end)
{
	for (size_t i = first; i < end; i++) {
		int error = errand_steps[i].take();

		if (error)
			fail_msg("%s failed with no shortage: %s", errand_steps[i].name,
				 strerror(error));
	}
}

static void run_trial(struct peer *test, void *unused)
{
	const struct step *step = &errand_steps[trial.step];
	int error;

	take_steps(0, trial.step);
	impose();
	error = step->take();
	if (error) {
		trial.was_felt = true;
		errand_undo();
	}
	lift();
	if (error && !tells_of_shortage(error))
		fail_msg("the error is: %s", strerror(error));
	take_steps(error ? 0 : trial.step + 1, errand_step_count);
	errand_undo();
	close_all_endpoints();
	peer_send(test, &trial.was_felt, sizeof(bool));
}

/* Returns how many trials met the shortage. */
static int sweep_step(struct shortage shortage, size_t step)
{
	for (int allowance = 0; allowance < MAX_ALLOWANCE; allowance++) {
		struct peer *program;
		bool was_felt;

		trial = (struct trial){ .shortage = shortage,
					.step = step,
					.allowance = allowance };
		/* The program has to start an agent too. */
		if (!shortage.in_agent && !step)
			use_new_fabric();
		program = peer_start(run_trial, NULL);
		if (read(program->fd, &was_felt, sizeof(bool)) != sizeof(bool))
			fail_msg("%s with an allowance of %d", errand_steps[step].name, allowance);
		peer_join(program);
		if (!was_felt)
			return allowance;
	}
	fail_msg("%s never has enough", errand_steps[step].name);
	return 0;
}

static void every_step_fails_cleanly(void **state)
{
	const struct shortage *shortage = *state;
	struct peer *agent = shortage->in_agent ? start_agent() : NULL;
	struct holdings before = agent ? holdings_when_idle(agent) : (struct holdings){ 0 };
	int felt = 0;

	scarcity();
	for (size_t step = 0; step < errand_step_count; step++) {
		harness_setup(NULL); /* Its time limit is for each step. */
		if (!errand_steps[step].is_spared)
			felt += sweep_step(*shortage, step);
	}
	printf("# the shortage was met at %d points\n", felt);
	assert_in_range(felt, 3, INT_MAX);
	if (agent) {
		assert_returns_to(agent->pid, before);
		stop_agent(agent);
	}
}

#define SHORTAGE(label, ...) \
	CASE_WITH(every_step_fails_cleanly, label, (&(struct shortage){ __VA_ARGS__ }))

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SHORTAGE("program_memory", .of_memory = true),
		SHORTAGE("program_descriptors", .of_memory = false),
		SHORTAGE("agent_memory", .of_memory = true, .in_agent = true),
		SHORTAGE("agent_descriptors", .of_memory = false, .in_agent = true),
	};

	return RUN_CASES(cases, argc, argv);
}
