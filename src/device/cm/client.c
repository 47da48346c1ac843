/* The sockets to the agent's connection manager, and the thread that reads its notices. */
#include "device/cm/client.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/bytes.h"
#include "base/guest_thread.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/memory_tool.h"
#include "base/shm.h"
#include "control/client/session.h"
#include "control/protocol/cm_queue.h"
#include "device/engine/engine.h"
#include "device/progress/progress.h"

#define BATCH_NOTICES 32

/* A client, with what it needs to go on with the next agent. */
struct resumable {
	struct cm_client client;
	struct guarded_fd
		next_notices; /* From a new agent, while the thread reads the old one's. */
	uint64_t last_command;
	uint64_t last_notice;
};

static struct lock lock;
static bool is_locked_for_fork;
static struct cm_client *current;

static struct resumable *resumable(struct cm_client *client)
{
	return container_of(client, struct resumable, client);
}

void cm_lock(void)
{
	lock_acquire(&lock);
}

void cm_unlock(void)
{
	lock_release(&lock);
}

bool cm_client_is_inherited(const struct cm_client *client)
{
	return !*client->is_ours || client->engine->is_inherited;
}

static void close_sockets(struct cm_client *client)
{
	guarded_fd_close(&client->commands);
	guarded_fd_close(&client->notices);
	guarded_fd_close(&resumable(client)->next_notices);
}

/* Our thread allocates under the lock, and gcc 12's sanitizer lets a child inherit its heap locked.
 */
static void lock_for_fork(void)
{
	if (memory_tool_is_present() && !lock_is_mine(&lock)) {
		cm_lock();
		is_locked_for_fork = true;
	}
}

static void unlock_in_parent(void)
{
	if (lock_is_mine(&lock) && is_locked_for_fork) {
		is_locked_for_fork = false;
		cm_unlock();
	}
}

/* The agent must see the end of the commands when the parent dies, whatever the child does. */
static void forget_in_child(void)
{
	lock = (struct lock){ 0 };
	is_locked_for_fork = false;
	if (current)
		close_sockets(current);
	current = NULL;
}

/* This also ends the thread, once it has read what has already come. */
static void hang_up(struct cm_client *client)
{
	client->is_lost = true;
	if (current == client)
		current = NULL;
	sys_call(shutdown, guarded_fd_get(&client->commands), SHUT_RDWR);
	sys_call(shutdown, guarded_fd_get(&client->notices), SHUT_RDWR);
	guarded_fd_close(&resumable(client)->next_notices);
}

/* Sends or receives all of @size bytes. */
static bool transfer(int fd, void *bytes, size_t size, short direction)
{
	while (size) {
		long done = direction == POLLOUT ?
				    sys_call(sendto, fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL,
					     NULL, 0) :
				    sys_call(recvfrom, fd, bytes, size, MSG_DONTWAIT, NULL, NULL);

		if (done == -EAGAIN &&
		    sys_wait_fd(fd, direction, clock_now_ns() + AGENT_PATIENCE_S * NS_PER_S) > 0)
			continue;
		if (done <= 0)
			return false;
		bytes = (char *)bytes + done;
		size -= (size_t)done;
	}
	return true;
}

/* Keeps one end in @ours, and puts the other in @message. */
static int add_socket_pair(struct guarded_fd *ours, struct message *message)
{
	int ends[2];
	int error = (int)sys_call(socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);

	if (error)
		return error;
	message_add_fd(message, ends[1]);
	ends[0] = sys_above_stdio(ends[0]);
	if (ends[0] < 0)
		return ends[0];
	guarded_fd_adopt(ours, ends[0]);
	return 0;
}

static int connect_to_agent(struct cm_client *client, enum request_type type,
			    struct guarded_fd *notices)
{
	struct session *session = &client->engine->session;
	struct message request, reply;
	int error;

	message_init(&request, type, NULL, 0);
	error = add_socket_pair(&client->commands, &request);
	if (!error)
		error = add_socket_pair(notices, &request);
	reply = request;
	if (!error)
		error = session_call(session, &reply, sizeof(client->generation), 0);
	message_close_fds(&request);
	if (!error)
		memcpy(&client->generation, reply.body, sizeof(client->generation));
	return error;
}

static uint64_t commands_done(const struct cm_client *client)
{
	const struct session *session = &client->engine->session;

	return session->directory->cm[process_slot(session->self.process)].last_command;
}

/* The kernel marks an agent as dead before it closes its sockets. */
static bool agent_has_died(const struct cm_client *client)
{
	const struct directory_agent *agent = &client->engine->session.directory->agent;

	return !agent->is_down &&
	       (agent->life & FUTEX_OWNER_DIED || agent->generation != client->generation);
}

/* For sockets that have failed. Returns false unless the next agent has taken over our ids. */
static bool resume(struct cm_client *client)
{
	if (client->is_lost || !agent_has_died(client))
		return false;
	guarded_fd_close(&client->commands);
	guarded_fd_close(&resumable(client)->next_notices);
	return !connect_to_agent(client, REQUEST_CM_RESUME, &resumable(client)->next_notices);
}

/* Returns false if the agent had to be told, and could not be. */
static bool post(struct cm_client *client, const struct cm_command *command)
{
	uint64_t serial = ++resumable(client)->last_command;
	char byte = 0;

	cm_queue_put(client->engine->session.view, serial, command);
	return commands_done(client) != serial - 1 ||
	       transfer(guarded_fd_get(&client->commands), &byte, 1, POLLOUT);
}

/* Returns false if there is no agent. A new one looks at the queue by itself. */
static bool exchange(struct cm_client *client, struct cm_command *command, struct cm_reply *reply)
{
	bool is_reached;

	command->wants_reply = reply != NULL;
	command->is_repeat = false;
	is_reached = post(client, command);
	while (!is_reached || (reply && !transfer(guarded_fd_get(&client->commands), reply,
						  sizeof(*reply), POLLIN))) {
		bool is_reply_lost =
			reply && commands_done(client) == resumable(client)->last_command;

		if (!resume(client))
			return false;
		command->is_repeat = true;
		is_reached = !is_reply_lost || post(client, command);
	}
	return true;
}

/* The last place in the queue is for the command that waits until it is empty. */
static bool make_room(struct cm_client *client)
{
	return resumable(client)->last_command - commands_done(client) < VIEW_COMMANDS - 1 ||
	       exchange(client, &(struct cm_command){ .type = CM_COMMAND_SYNC },
			&(struct cm_reply){ 0 });
}

int cm_client_command(struct cm_client *client, struct cm_command *command, struct cm_reply *reply)
{
	if (!client->is_lost && make_room(client) && exchange(client, command, reply))
		return reply ? reply->status : 0;
	hang_up(client);
	return log_fail(-EIO, "the connection manager is out of reach: the fabric's "
			      "agent has gone, or the program has closed our socket");
}

static void dispatch(struct cm_client *client, const struct cm_notice *notices, size_t count)
{
	cm_lock();
	for (size_t i = 0; i < count; i++) {
		if (notices[i].serial <= resumable(client)->last_notice)
			continue;
		resumable(client)->last_notice = notices[i].serial;
		/* No notice may be lost, so the rest wait in the agent until there is memory. */
		while (!cm_notice_ops.dispatch(client, &notices[i])) {
			cm_unlock();
			sys_sleep(NS_PER_MS);
			cm_lock();
		}
	}
	cm_unlock();
}

static void read_to_end(struct cm_client *client)
{
	struct cm_notice batch[BATCH_NOTICES];
	size_t size = 0;
	ssize_t got;

	while ((got = sys_read(guarded_fd_get(&client->notices), (char *)batch + size,
			       sizeof(batch) - size)) > 0) {
		size_t count = (size + (size_t)got) / sizeof(batch[0]);

		dispatch(client, batch, count);
		size = (size + (size_t)got) % sizeof(batch[0]);
		memmove(batch, batch + count, size);
	}
}

static void *read_notices(void *argument)
{
	struct cm_client *client = argument;

	for (;;) {
		read_to_end(client);
		cm_lock();
		if (resumable(client)->next_notices.fd < 0 && !resume(client))
			break;
		guarded_fd_close(&client->notices);
		client->notices = resumable(client)->next_notices;
		resumable(client)->next_notices.fd = -1;
		cm_unlock();
	}
	hang_up(client);
	list_for_each(channel, &client->channels, struct cm_channel, node) {
		list_for_each(id, &channel->ids, struct cm_id, node)
			cm_notice_ops.orphan(id);
	}
	cm_unlock();
	return NULL;
}

static void free_client(struct cm_client *client)
{
	close_sockets(client);
	hashmap_clear(&client->ids);
	if (client->engine)
		engine_put(client->engine);
	pages_free(client->is_ours, sizeof(*client->is_ours));
	free(resumable(client));
}

/* A child may come here before our handler for fork() has run, or without that. */
static int mark_as_ours(struct cm_client *client)
{
	client->is_ours = pages_alloc(sizeof(*client->is_ours));
	if (!client->is_ours)
		return -ENOMEM;
	sys_call(madvise, client->is_ours, sizeof(*client->is_ours), MADV_WIPEONFORK);
	*client->is_ours = true;
	return 0;
}

static int start_client(struct cm_client **started)
{
	static bool watches_forks;
	struct resumable *whole = malloc(sizeof(*whole));
	struct cm_client *client;
	int error;

	if (!watches_forks)
		watches_forks = !pthread_atfork(lock_for_fork, unlock_in_parent, forget_in_child);
	if (!whole || !watches_forks) {
		free(whole);
		return -ENOMEM;
	}
	*whole = (struct resumable){
		.client = { .commands.fd = -1, .notices.fd = -1, .pid = getpid() },
		.next_notices.fd = -1
	};
	client = &whole->client;
	list_init(&client->channels);
	error = mark_as_ours(client) ?: engine_get(&client->engine);
	if (!error)
		error = connect_to_agent(client, REQUEST_CM, &client->notices);
	if (!error)
		whole->last_command = commands_done(client);
	if (!error && guest_thread_create(&client->thread, read_notices, client))
		error = log_fail(-ENOMEM, "cannot start the thread that reads CM events");
	if (error)
		free_client(client);
	else
		*started = client;
	return error;
}

int cm_client_get(struct cm_client **client)
{
	int error;

	/* The program has closed our socket, and the thread has yet to notice. */
	if (current && !cm_client_is_inherited(current) && guarded_fd_get(&current->commands) < 0)
		hang_up(current);
	error = current && !cm_client_is_inherited(current) ? 0 : start_client(&current);
	if (error)
		return error;
	cm_client_refresh(current);
	current->users++;
	*client = current;
	return 0;
}

void cm_client_put(struct cm_client *client)
{
	int cancel_state;

	if (--client->users)
		return;
	hang_up(client);
	cm_unlock();
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_join(client->thread, NULL);
	free_client(client);
	pthread_setcancelstate(cancel_state, NULL);
	cm_lock();
}

void cm_client_refresh(struct cm_client *client)
{
	const struct session *session = &client->engine->session;

	client->main_rail = devices_main_rail(session->devices);
	for_each_rail(rail, session->devices->rail_set) {
		const struct directory_host *port = session_port(session, rail);
		struct cm_host *host = &client->hosts[rail];

		*host = (struct cm_host){ session_port(session, rail_first(rail))->guid,
					  port->address, port->address };
		if (!port->is_ethernet) {
			store_be64(host->gid.s6_addr, port->subnet_prefix);
			store_be64(host->gid.s6_addr + 8, port->guid);
		}
	}
}

int cm_client_find_rail(const struct cm_client *client, const struct in6_addr *address)
{
	const struct session *session = &client->engine->session;

	for_each_rail(rail, session->devices->rail_set) {
		const struct cm_host *host = &client->hosts[rail];
		const struct directory_host *port = session_port(session, rail);

		/* 127.0.0.1 goes to a port that works. */
		if (rail < client->main_rail && IN6_ARE_ADDR_EQUAL(address, &host->address) &&
		    address_is_local(address))
			continue;
		if (port->is_ethernet ? directory_find_address(port, address) >= 0 :
					IN6_ARE_ADDR_EQUAL(address, &host->gid) ||
						IN6_ARE_ADDR_EQUAL(address, &host->address))
			return (int)rail;
	}
	return -ENOENT;
}

int cm_client_pkey_index(const struct cm_client *client, uint8_t rail, uint16_t pkey)
{
	int index = port_pkey_index(&client->engine->session, rail, pkey);

	return index < 0 ? log_fail(-EINVAL, "this port has no P_Key 0x%04x", pkey) : index;
}

uint16_t cm_client_pkey(const struct cm_client *client, uint8_t rail)
{
	return port_preferred_pkey(&client->engine->session, rail);
}

void cm_client_drain(struct cm_client *client)
{
	progress_drain(client->engine);
}
