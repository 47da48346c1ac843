/*
 * This process's side of the connection manager: event channels, and the ids on them. It answers
 * what it can by itself, and does not wait for the agent to send a message. One thread of ours
 * moves the agent's notices to the channels, for as long as one is open.
 *
 * Every function is to be called between cm_lock() and cm_unlock(). Errors are negative errnos.
 */
#pragma once

#include <pthread.h>

#include "base/notifier.h"
#include "base/sys.h"
#include "cm/view.h"
#include "control/protocol/cm.h"

/* Events beyond those of the manager. */
enum {
	CM_INPUT_LOCAL = CM_INPUT_COUNT, /* From cm_id_raise(). */
	CM_INPUT_ADDRESS, /* From cm_id_resolve(). */
	CM_INPUT_DEVICE_LOST, /* It has had a fatal error, or a listener's agent has gone. */
};

/* The link to the agent. A lost one stays until its channels are closed. */
struct cm_client {
	struct engine *engine;
	struct cm_host hosts[MAX_RAILS];
	uint8_t main_rail;
	uint64_t generation; /* Of the agent that has taken the sockets. */
	struct guarded_fd commands;
	struct guarded_fd notices;
	pthread_t thread;
	bool is_lost;
	pid_t pid;
	bool *is_ours; /* In a page that any kind of fork() wipes. */
	uint32_t users;
	struct list channels;
	struct hashmap ids;
	uint64_t last_key;
};

struct cm_channel {
	struct cm_client *client; /* NULL once closed. */
	struct list node;
	struct notifier notifier; /* Readable while there are events. The program closes it. */
	bool is_rdma_cm;
	uint8_t device; /* Of libibcm's. */
	uint32_t waiters;
	uint32_t event_count;
	pid_t taker; /* The thread that took the last event, until one asks for the next. */
	uint64_t taken_ns;
	uint64_t verified_ns; /* These two are for whoever checks that its descriptor is open. */
	uint32_t verified_changes;
	struct list events;
	struct list ids;
};

struct cm_id {
	struct cm_channel *channel;
	struct list node;
	struct hashmap_node by_key;
	void *owner; /* NULL for a request that the program has not taken. */
	struct cm_view view;
	struct list events;
	uint32_t events_reported;
	struct path_record group; /* To the one that it has joined. */

	bool has_rail; /* It is on a device. */
	uint8_t rail;
	bool is_known; /* To the agent. */
	bool is_listening;
	bool awaits_address;
	uint32_t resolutions; /* That it has asked for. */
	bool holds_name; /* A port or a service that another process may be waiting for. */
	bool is_muted; /* Notices change the view, but make no events. */
	struct cm_notice *early; /* What came for a muted request before its answer, or NULL. */
	bool is_removed; /* With its device. It can only be destroyed. */

	struct list requests; /* A listener's, until they are taken. */
	struct list sibling;
	struct cm_id *listener;
};

struct cm_local_event {
	uint32_t code;
	int32_t status;
	uint64_t argument;
};

/* An event as it is taken. */
struct cm_delivery {
	struct cm_id *id;
	void *owner;
	void *listener_owner; /* If this is a request, which makes `id`. */
	unsigned int input;
	struct cm_view earlier; /* As it was before the event. */
	struct cm_address peer; /* Of a request. */
	struct cm_message message; /* What arrived, or what went unanswered. */
	struct cm_local_event local;
	struct cm_reply resolution;
};

/* client.c */

void cm_lock(void);
void cm_unlock(void);

/* Takes a reference to the current client, which it starts if need be. */
int cm_client_get(struct cm_client **client);
/* May drop the lock for a moment. */
void cm_client_put(struct cm_client *client);
/* Whether @client belongs to a parent process. Nothing of it may then be used. */
bool cm_client_is_inherited(const struct cm_client *client);

/* With a @reply, waits for it and returns its status. Returns -EIO if the agent has gone. */
int cm_client_command(struct cm_client *client, struct cm_command *command, struct cm_reply *reply);

/* Brings client->hosts up to date with the ports. */
void cm_client_refresh(struct cm_client *client);
/* The index of the port's P_Key for the partition of @pkey. Logs why, if it is -EINVAL. */
int cm_client_pkey_index(const struct cm_client *client, uint8_t rail, uint16_t pkey);
/* What the port uses when no peer narrows the choice. */
uint16_t cm_client_pkey(const struct cm_client *client, uint8_t rail);
/* The rail that has @address as its GID or its IP address, or -ENOENT. */
int cm_client_find_rail(const struct cm_client *client, const struct in6_addr *address);

/* Delivers what peers have already sent to this process's QPs. */
void cm_client_drain(struct cm_client *client);

/* channel.c */

int cm_channel_open(bool is_rdma_cm, struct cm_channel **channel);
/* Destroys the ids, but not their owners. Leaves the descriptor open. May drop the lock. */
void cm_channel_close(struct cm_channel *channel);

/*
 * Waits for an event as a read of the descriptor would, with the lock dropped: this may return
 * -EAGAIN or -EINTR, and is a cancellation point. Returns 1 if the event is a request, else 0.
 */
int cm_channel_wait(struct cm_channel *channel);
/* Takes that event. A request makes an id, which gets @new_owner. */
void cm_channel_take(struct cm_channel *channel, void *new_owner, struct cm_delivery *delivery);

/* event.c */

/* Each returns false if memory is short. */
bool cm_id_post(struct cm_id *id, const struct cm_notice *notice);
bool cm_id_raise(struct cm_id *id, struct cm_local_event event);

/* The reply of the id's last CM_INPUT_ADDRESS that has not been taken, or NULL. */
const struct cm_reply *cm_id_peek_resolution(const struct cm_id *id);
void cm_id_drop_events(struct cm_id *id);
/* Takes along its events, and the requests that it has not given out. */
void cm_id_migrate(struct cm_id *id, struct cm_channel *channel);

/* id.c */

/* Returns NULL if memory is short. */
struct cm_id *cm_id_create(struct cm_channel *channel, void *owner);
void cm_id_destroy(struct cm_id *id);

/* What the client's thread calls above itself. */
struct cm_notice_ops {
	/* Routes a notice of the agent's. Returns false, having done nothing, if memory is short.
	 */
	bool (*dispatch)(struct cm_client *client, const struct cm_notice *notice);
	/* The agent has gone: whatever waits for it fails now. */
	void (*orphan)(struct cm_id *id);
};

extern const struct cm_notice_ops cm_notice_ops;

/* The port that the id is on, or would be without a reason to choose another. */
static inline uint8_t cm_id_rail(const struct cm_id *id)
{
	return id->has_rail ? id->rail : id->channel->client->main_rail;
}

static inline void cm_id_set_rail(struct cm_id *id, uint8_t rail)
{
	id->has_rail = true;
	id->rail = rail;
}

/* Fills in the port and the source GID's index of an address for the path from @local_gid. */
void cm_id_place_address(const struct cm_id *id, const struct in6_addr *local_gid,
			 struct ib_uverbs_ah_attr *ah);

int cm_id_command(struct cm_id *id, struct cm_command *command, struct cm_reply *reply);
/* Does not wait. The reply comes as an event, with -EIO if the agent has gone. */
int cm_id_resolve(struct cm_id *id, const struct cm_resolve *request);
int cm_id_listen(struct cm_id *id, const struct cm_listen *request);
/* @first, which is NULL except for a REQ or a SIDR_REQ, has the fields beside the MAD. */
int cm_id_send(struct cm_id *id, const struct cm_message *message, const struct cm_send *first);
int cm_id_notify(struct cm_id *id, enum ibv_event_type event);
/* cm_view_qp_attr(), with the index of the P_Key. */
int cm_id_qp_attr(const struct cm_id *id, uint32_t state, struct ib_uverbs_qp_attr *attr);

/* Whether the kernel that this process runs on has @address. */
bool address_is_local(const struct in6_addr *address);
/* The same for a link-local address, with its interface. */
bool link_address_is_local(const struct sockaddr_in6 *address);

/* For a request that the program has accepted. What came for it meanwhile becomes an event. */
void cm_id_unmute(struct cm_id *id);
