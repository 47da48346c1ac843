/* A fabric for one case, whose agent is the test's child, so that it can be watched and killed. */
#pragma once

#include "rdma.h"
#include "scarcity.h"

struct holdings {
	int descriptors;
	int shared_mappings;
	long blocks; /* An agent's, from its heap or mapped. */
};

/* The same memory in the test, its children and its agent. */
struct scarcity *scarcity(void);

/* Has this process and its children use a fabric that nobody has used yet. */
void use_new_fabric(void);
/* Does that too, and returns when the agent is ready. */
struct peer *start_agent(void);
/* Asserts that the agent has lived until now, and leaves in good order. */
void stop_agent(struct peer *agent);

/* Runs a command of sh's with no adapter, asserts that it succeeds, and returns its first line. */
const char *shell_output(const char *command);
/* Of the fabric's agent, whoever has started it, or 0. */
pid_t current_agent(void);

struct holdings holdings_of(pid_t pid);
/* Waits until the process holds no more than it did. */
void assert_returns_to(pid_t pid, struct holdings before);
void assert_alive(const struct peer *peer);

/* What an agent keeps for good once programs have come and gone, such as their host. */
struct holdings holdings_when_idle(const struct peer *agent);

/* Asserts that two new processes can connect, with verbs and with rdma_cm, and move data. */
void assert_fabric_works(void);
