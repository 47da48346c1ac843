#include "control/client/rejoin.h"

#include <string.h>

#include "base/clock.h"
#include "base/guest_thread.h"
#include "base/log.h"
#include "control/client/admission.h"
#include "control/client/agent_limits.h"
#include "control/client/spawn.h"

/* Processes take turns at starting the next agent, or all of them would at once. */
#define TURN_NS (50 * NS_PER_MS)
#define MAX_TURNS 20
/* How long the calls of a process that may not start an agent wait for another to. */
#define HELPLESS_NS (3 * NS_PER_S)

#define FIRST_PAUSE_NS (2 * NS_PER_MS)
/* Well within the time for which a new agent waits for the old one's processes. */
#define LONGEST_PAUSE_NS (500 * NS_PER_MS)
/* Each attempt that fails so has printed why. */
#define PAUSE_AFTER_ERROR_NS (10 * NS_PER_S)

static int call_with_fd(struct session *session, enum request_type type,
			const struct guarded_fd *guard)
{
	struct message message;
	int fd = guarded_fd_get(guard);

	if (fd < 0)
		return -EAGAIN;
	message_init(&message, type, NULL, 0);
	message_add_fd(&message, fd);
	return client_call(&session->client, &message, 0, 0);
}

static int request_rejoin(struct session *session)
{
	struct message message;

	message_init(&message, REQUEST_REJOIN, &session->self, sizeof(session->self));
	return client_call(&session->client, &message, 0, 0);
}

static int introduce_self(struct session *session)
{
	int error = request_rejoin(session);

	if (error == -ENODATA) {
		error = call_with_fd(session, REQUEST_RESTORE, &session->fabric_file);
		if (!error)
			error = request_rejoin(session);
	}
	/* Without its UDP port, the host still has the fabric. */
	if (!error &&
	    call_with_fd(session, REQUEST_ROCE_RESTORE, &session->udp_sockets) == -ENOTCONN)
		error = -ENOTCONN;
	return error;
}

static uint64_t turn_to_spawn(const struct session *session)
{
	uint64_t turn = 0;

	for (uint32_t slot = 0; slot < process_slot(session->self.process); slot++)
		turn += atomic_load(&session->directory->processes[slot]) != 0;
	return min_u64(turn, MAX_TURNS);
}

static void spawn_when_due(struct session *session)
{
	uint64_t now_ns = clock_now_ns();

	if (!session->lost_ns) {
		session->lost_ns = now_ns;
		session->spawn_ns = now_ns + turn_to_spawn(session) * TURN_NS;
	}
	if (now_ns < session->spawn_ns)
		return;
	if (guarded_fd_get(&session->fabric_file) < 0 || admission_applies(&session->settings) ||
	    !may_start_agent(session->directory->agent.seccomp_filters) ||
	    spawn_agent(&session->settings, now_ns + AGENT_PATIENCE_S * NS_PER_S))
		session->spawn_ns = NEVER;
	else
		session->spawn_ns = clock_now_ns() + TURN_NS;
}

static int give_up(struct session *session)
{
	session->is_orphaned = true;
	guarded_fd_close(&session->marker);
	return -EIO;
}

/* Makes one attempt, and returns -EAGAIN if no agent is there yet. */
static int rejoin(struct session *session)
{
	const struct directory_agent *agent = &session->directory->agent;
	int error;

	if (session->is_orphaned || agent->is_down)
		return give_up(session);
	session->owes_rings_reply = false;
	/* One that has left root can get in only once a process of root's has restored the fabric.
	 */
	if (admission_applies(&session->settings) && agent->life & FUTEX_OWNER_DIED)
		error = -ENOENT;
	else
		error = client_connect(&session->client, &session->settings);
	if (error == -ENOENT && !directory_agent_lives(agent)) {
		spawn_when_due(session);
		return -EAGAIN;
	}
	if (!error)
		error = introduce_self(session);
	if (!error) {
		session->lost_ns = session->spawn_ns = 0;
		session->generation = agent->generation;
		return 0;
	}
	client_close(&session->client);
	if (error == -EMFILE)
		return error;
	/* The agent lives, but its directory has been removed. */
	if (error == -ENOENT && directory_agent_lives(agent) &&
	    session->generation == agent->generation)
		return -EIO;
	return error == -ESRCH || error == -EACCES || error == -EPROTO ? give_up(session) : -EAGAIN;
}

static bool has_lost_agent(const struct session *session)
{
	const struct directory_agent *agent = &session->directory->agent;

	return agent->life & FUTEX_OWNER_DIED || agent->generation != session->generation;
}

int session_connect(struct session *session)
{
	int error = 0;

	if (session->is_orphaned || session->directory->agent.is_down)
		error = -EIO;
	else if (has_lost_agent(session))
		error = -EAGAIN; /* The thread sees to that. */
	else if (guarded_fd_get(&session->client.socket) < 0)
		error = rejoin(session);
	if (error == -EAGAIN && session->spawn_ns == NEVER &&
	    clock_now_ns() > session->lost_ns + HELPLESS_NS)
		error = -EIO;
	if (error == -EIO)
		log_reason(
			"the agent of fabric '%s' has gone; close every device and open it again "
			"to join a new one",
			session->settings.fabric);
	return error;
}

static void find_next_agent(struct session *session)
{
	for (uint64_t pause_ns = FIRST_PAUSE_NS; !session->thread_must_exit;
	     pause_ns = min_u64(pause_ns * 3 / 2, LONGEST_PAUSE_NS)) {
		int error = 0;

		lock_acquire(&session->lock);
		if (has_lost_agent(session)) {
			client_close(&session->client);
			error = rejoin(session);
		}
		lock_release(&session->lock);
		if (!error || session->is_orphaned)
			return;
		futex_wait(&session->thread_must_exit, 0,
			   clock_now_ns() + (error == -EAGAIN ? pause_ns : PAUSE_AFTER_ERROR_NS));
	}
}

static _Atomic uint32_t *agents_life(const struct session *session)
{
	return (_Atomic uint32_t *)&session->directory->agent.life;
}

/* A process that leaves wakes its own thread, and few of the other processes'. */
static uint32_t own_bit(const struct session *session)
{
	return 1U << session->self.process % 32;
}

static void *watch_agent(void *argument)
{
	struct session *session = argument;

	while (!session->thread_must_exit && !session->is_orphaned) {
		uint32_t life = atomic_load(agents_life(session));

		if (!has_lost_agent(session)) {
			sys_call(futex, agents_life(session), FUTEX_WAIT_BITSET, life, NULL, NULL,
				 own_bit(session));
			continue;
		}
		/* The kernel wakes only one. */
		futex_wake(agents_life(session), INT_MAX);
		if (session->directory->agent.is_down)
			break;
		find_next_agent(session);
	}
	if (has_lost_agent(session))
		futex_wake(agents_life(session), INT_MAX);
	atomic_store(&session->thread_has_left, 1);
	futex_wake(&session->thread_has_left, 1);
	return NULL;
}

int rejoin_thread_start(struct session *session)
{
	int error = guest_thread_create(&session->thread, watch_agent, session);

	if (error)
		return log_fail(-ENOMEM, "cannot start a thread: %s", strerror(error));
	session->has_thread = true;
	return 0;
}

void rejoin_thread_stop(struct session *session)
{
	if (!session->has_thread)
		return;
	atomic_store(&session->thread_must_exit, 1);
	futex_wake(&session->thread_must_exit, 1);
	/* We cannot change the word on which it sleeps, so a wake-up may come too early. */
	while (!atomic_load(&session->thread_has_left)) {
		sys_call(futex, agents_life(session), FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL,
			 own_bit(session));
		futex_wait(&session->thread_has_left, 0, clock_now_ns() + NS_PER_MS);
	}
	pthread_join(session->thread, NULL);
}
