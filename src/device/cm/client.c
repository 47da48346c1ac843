/* The sockets to the agent's connection manager, and the thread that reads its notices. */
#include "device/cm/client.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/bytes.h"
#include "base/guest_thread.h"
#include "base/lock.h"
#include "base/log.h"
#include "control/session.h"
#include "device/engine.h"

#define BATCH_NOTICES 32

static struct lock lock;
static struct cm_client *current;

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
	return client->pid != getpid();
}

static void close_sockets(struct cm_client *client)
{
	guarded_fd_close(&client->commands);
	guarded_fd_close(&client->notices);
}

/* The agent must see the end of the commands when the parent dies, whatever the child does. */
static void forget_in_child(void)
{
	lock = (struct lock){ 0 };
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

int cm_client_command(struct cm_client *client, struct cm_command *command, struct cm_reply *reply)
{
	int fd = client->is_lost ? -EBADF : guarded_fd_get(&client->commands);

	command->wants_reply = reply != NULL;
	if (fd >= 0 && transfer(fd, command, sizeof(*command), POLLOUT) &&
	    (!reply || transfer(fd, reply, sizeof(*reply), POLLIN)))
		return reply ? reply->status : 0;
	hang_up(client);
	return log_fail(-EIO,
			"the connection manager is out of reach: the fabric's agent has gone, "
			"or the program has closed our socket");
}

static void dispatch(struct cm_client *client, const struct cm_notice *notices, size_t count)
{
	cm_lock();
	for (size_t i = 0; i < count; i++) {
		/* No notice may be lost, so the rest wait in the agent until there is memory. */
		while (!cm_client_dispatch(client, &notices[i])) {
			cm_unlock();
			sys_sleep(NS_PER_MS);
			cm_lock();
		}
	}
	cm_unlock();
}

static void *read_notices(void *argument)
{
	struct cm_client *client = argument;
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
	cm_lock();
	hang_up(client);
	list_for_each(channel, &client->channels, struct cm_channel, node) {
		list_for_each(id, &channel->ids, struct cm_id, node)
			cm_id_orphan(id);
	}
	cm_unlock();
	return NULL;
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

static int connect_to_agent(struct cm_client *client)
{
	struct message request, reply;
	int error;

	message_init(&request, REQUEST_CM, NULL, 0);
	error = add_socket_pair(&client->commands, &request);
	if (!error)
		error = add_socket_pair(&client->notices, &request);
	reply = request;
	if (!error)
		error = engine_enter(client->engine);
	if (!error) {
		error = session_call(&client->engine->session, &reply, sizeof(client->host), 0);
		engine_leave(client->engine);
	}
	message_close_fds(&request);
	if (!error)
		memcpy(&client->host, reply.body, sizeof(client->host));
	return error;
}

static void free_client(struct cm_client *client)
{
	close_sockets(client);
	hashmap_clear(&client->ids);
	if (client->engine)
		engine_put(client->engine);
	free(client);
}

static int start_client(struct cm_client **started)
{
	static bool watches_forks;
	struct cm_client *client = malloc(sizeof(*client));
	int error;

	if (!watches_forks)
		watches_forks = !pthread_atfork(NULL, NULL, forget_in_child);
	if (!client || !watches_forks) {
		free(client);
		return -ENOMEM;
	}
	*client = (struct cm_client){ .commands.fd = -1, .notices.fd = -1, .pid = getpid() };
	list_init(&client->channels);
	error = engine_get(&client->engine);
	if (!error)
		error = connect_to_agent(client);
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
	const struct directory_host *host = session_host(&client->engine->session);

	if (!host->is_ethernet)
		store_be64(client->host.gid.s6_addr, host->subnet_prefix);
}

int cm_client_pkey_index(const struct cm_client *client, uint16_t pkey)
{
	int index = port_pkey_index(&client->engine->session, pkey);

	return index < 0 ? log_fail(-EINVAL, "this port has no P_Key 0x%04x", pkey) : index;
}

uint16_t cm_client_pkey(const struct cm_client *client)
{
	return port_preferred_pkey(&client->engine->session);
}

void cm_client_drain(struct cm_client *client)
{
	engine_drain(client->engine);
}
