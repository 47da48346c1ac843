/* Channels, and waiting for their events. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "device/cm/event.h"

int cm_channel_open(bool is_rdma_cm, struct cm_channel **opened)
{
	struct cm_channel *channel = calloc(1, sizeof(*channel));
	int error = channel ? cm_client_get(&channel->client) : -ENOMEM;

	if (!error && (error = notifier_open(&channel->notifier)))
		cm_client_put(channel->client);
	if (error) {
		free(channel);
		return error;
	}
	channel->is_rdma_cm = is_rdma_cm;
	list_init(&channel->events);
	list_init(&channel->ids);
	list_append(&channel->client->channels, &channel->node);
	*opened = channel;
	return 0;
}

void cm_channel_close(struct cm_channel *channel)
{
	struct cm_client *client = channel->client;

	/* A request that was not taken goes with its listener. */
	list_for_each_safe(id, &channel->ids, struct cm_id, node) {
		if (id->listener)
			list_remove(&id->node);
	}
	list_for_each_safe(id, &channel->ids, struct cm_id, node)
		cm_id_destroy(id);
	list_remove(&channel->node);
	notifier_close_sender(&channel->notifier);
	channel->client = NULL;
	if (!channel->waiters)
		free(channel);
	cm_client_put(client);
}

/* Returns with the lock held, and whether the channel is still open. */
static bool stop_waiting(struct cm_channel *channel)
{
	bool is_open;

	cm_lock();
	is_open = channel->client;
	if (!--channel->waiters && !is_open)
		free(channel);
	return is_open;
}

static void on_cancel(void *channel)
{
	stop_waiting(channel);
	cm_unlock();
}

/* Through libc, to be a cancellation point. */
static int peek(struct cm_channel *channel, int fd)
{
	volatile int error = 0;
	char byte;

	pthread_cleanup_push(on_cancel, channel);
	if (recv(fd, &byte, 1, MSG_PEEK) < 0)
		error = -errno;
	pthread_cleanup_pop(false);
	return error;
}

static int wait_for_signal(struct cm_channel *channel)
{
	int fd = guarded_fd_get(&channel->notifier.fd);
	int flags = (int)sys_call(fcntl, fd, F_GETFL, 0);
	int saved_errno = errno;
	int error;

	if (flags < 0 || flags & O_NONBLOCK)
		return flags < 0 ? flags : -EAGAIN;
	channel->waiters++;
	cm_unlock();
	error = peek(channel, fd);
	if (!stop_waiting(channel)) {
		/* On Linux the thread sleeps on, and programs that exit leave it so. */
		cm_unlock();
		pause();
		cm_lock();
		error = -EINTR;
	}
	errno = saved_errno;
	return error;
}

static void hand_out_request(struct cm_id *id, void *owner)
{
	struct cm_command taken = { .type = CM_COMMAND_TAKEN };

	id->owner = owner;
	id->listener = NULL;
	list_remove(&id->sibling);
	cm_id_command(id, &taken, NULL);
}

static void deliver(struct cm_event *event, void *new_owner, struct cm_delivery *delivery)
{
	struct cm_id *id = event->id;
	unsigned int input = event->notice.input;

	*delivery = (struct cm_delivery){
		.id = id,
		.owner = id->listener ? new_owner : id->owner,
		.listener_owner = id->listener ? id->listener->owner : NULL,
		.input = input,
		.earlier = id->view,
		.peer = event->notice.peer,
		.local = event->local,
		.resolution = event->notice.resolution,
	};
	if (input < CM_INPUT_COUNT)
		cm_message_decode(&delivery->message, &event->notice.mad);
	cm_event_remove(event);
	(id->listener ? id->listener : id)->events_reported++;
	if (id->listener)
		hand_out_request(id, new_owner);
	else if (input < CM_INPUT_COUNT)
		cm_view_told(&id->view, input, &delivery->message);
}

static bool ends_connection(unsigned int input)
{
	return input == CM_GOT(CM_DREQ) || input == CM_GOT(CM_DREP) || input == CM_GOT(CM_REJ);
}

int cm_channel_wait(struct cm_channel *channel)
{
	channel->taker = 0;
	while (list_empty(&channel->events)) {
		int error = wait_for_signal(channel);

		if (error)
			return error;
	}
	return list_first(&channel->events, struct cm_event, in_channel)->id->listener != NULL;
}

/* As gettid(), whose answer changes only in a forked child, and so with the client. */
static pid_t thread_id(const struct cm_client *client)
{
	static _Thread_local struct {
		pid_t process, thread;
	} known __attribute__((tls_model("initial-exec")));

	if (known.process != client->pid) {
		known.process = client->pid;
		known.thread = gettid();
	}
	return known.thread;
}

void cm_channel_take(struct cm_channel *channel, void *new_owner, struct cm_delivery *delivery)
{
	deliver(list_first(&channel->events, struct cm_event, in_channel), new_owner, delivery);
	channel->taker = thread_id(channel->client);
	channel->taken_ns = clock_now_ns();
	/* A signal wakes one thread. */
	if (channel->waiters && channel->notifier.is_signalled)
		notifier_signal(&channel->notifier);
	/* On a real fabric, what the peer sent earlier would have arrived first. */
	if (ends_connection(delivery->input))
		cm_client_drain(channel->client);
}
