/* What the files of the agent's connection manager share. */
#pragma once

#include "agent/cm/service.h"
#include "agent/fabric/host.h"
#include "base/fifo.h"
#include "control/protocol/cm.h"

#define PORT_SPACES 4
#define PORT_RANGES 2

struct port_range_use {
	uint32_t cursor;
	uint32_t ports_in_use;
};

struct host_cm {
	struct cm_port port;
	struct port_range_use ranges[PORT_SPACES][PORT_RANGES];
};

struct cm_service {
	struct agent *agent;
	struct cm cm;
	struct timer timer;
	uint64_t now_ns;
	struct fifo mads; /* On their way from one host to another. */
	const struct mad_in_flight *delivering;
	struct fifo postponed;
	struct timer redelivery;
	struct timer leftovers;
	struct deadlines held_mads; /* By --fault. */
	uint32_t held_count;
	uint64_t last_held_ns;
	struct timer release;
	struct list unflushed; /* Sessions with new notices. */

	struct hashmap bindings;
	struct hashmap listeners_by_service;
	struct hashmap former_ports;
	struct list masked_listeners;
	struct list listeners;
	uint32_t listener_count;
	struct fifo closed_records; /* Removed once the last MADs of their endpoints have gone. */

	struct host_cm hosts[MAX_HOSTS];
};

/* One process's use of the manager. */
struct cm_session {
	struct cm_service *service;
	struct process *process;
	struct watch commands; /* Both have no descriptor until a restored session is resumed. */
	struct watch notices;
	bool may_repeat; /* The last agent may have carried out its next command. */
	bool is_behind; /* Its last turn has left commands in the queue. */
	struct fifo outbox;
	bool awaits_room;
	struct list unflushed_node;

	struct list endpoints;
	struct hashmap endpoints_by_key;
	struct hashmap_node by_former_port; /* The port on which it last stopped listening. */
};

/* What stands behind an rdma_cm id, an ib_cm_id or a multicast membership. */
struct endpoint {
	struct cm_session *session;
	struct list node;
	struct hashmap_node by_key;
	struct cm_conn *conn;
	struct listener *listener;
	struct group *group;
	struct host *port; /* NULL until it is on a device. */
	bool has_route;

	/* For the record: how to get the same listener or group again. */
	uint32_t record;
	struct cm_listen listen;
	struct cm_join join;
	bool has_joined;
	bool has_lost_group;
	uint16_t mlid;

	struct list held_mads;
	uint16_t attempts[CM_TYPE_COUNT]; /* Under --fault, how many of each it has sent. */
	bool answer_is_lost;

	struct cm_bind binding;
	struct hashmap_node by_port;

	/* For a request that the program has not taken yet. */
	struct listener *parent;
	uint64_t parent_key;
	struct list sibling;
	struct cm_notice *held; /* While the backlog is full. */
};

/* As many as can follow each other while the program does nothing: REP, REJ, end of time-wait. */
#define SAVED_NOTICES 3

struct endpoint_record {
	uint32_t process;
	uint64_t key;
	uint64_t parent_key;
	uint32_t rail_set; /* That of its port, or empty. */
	bool has_route;
	bool is_bound;
	bool is_listening;
	bool has_group;
	bool has_joined;
	bool has_conn;
	uint16_t mlid;
	struct cm_bind binding;
	struct cm_listen listen;
	struct cm_join join;
	struct cm_conn conn;
	struct cm_notice notices[SAVED_NOTICES]; /* The latest comes last. */
};

static inline struct directory_cm *session_progress(const struct cm_session *session)
{
	return &session->service->agent->directory->cm[process_slot(session->process->id)];
}

static inline struct endpoint *endpoint_find(struct cm_session *session, uint64_t key)
{
	return hashmap_find(&session->endpoints_by_key, (struct hashmap_key){ .low = key },
			    struct endpoint, by_key);
}

static inline uint64_t endpoint_key(const struct endpoint *endpoint)
{
	return endpoint->by_key.key.low;
}

static inline struct host *endpoint_host(const struct endpoint *endpoint)
{
	return endpoint->session->process->host;
}

static inline struct cm_service *endpoint_service(const struct endpoint *endpoint)
{
	return endpoint->session->service;
}

/* Where its messages leave. */
static inline struct host *endpoint_port(const struct endpoint *endpoint)
{
	const struct cm_session *session = endpoint->session;

	return endpoint->port ? endpoint->port :
				process_main_port(session->service->agent, session->process);
}

/* Each file calls only those that come before it here. */

/* notices.c */

/* Posting a notice is numbering it, and then queueing it. */
struct cm_notice session_number_notice(struct cm_session *session, const struct cm_notice *notice);
void session_queue(struct cm_session *session, const struct cm_notice *notice);
void session_post(struct cm_session *session, const struct cm_notice *notice);
void session_flush(struct cm_session *session);
void session_abandon(struct cm_session *session);

/* records.c */

void endpoint_save(struct endpoint *endpoint);
/* Saves the endpoint with @notice, and posts that. */
void endpoint_post(struct endpoint *endpoint, const struct cm_notice *notice);
/* For one that closes. Its record stays until the next endpoints_remove_records(). */
void endpoint_unsave(struct endpoint *endpoint);
void endpoints_remove_records(struct cm_service *service);

/* path.c */

/* Each returns the host in the fabric that MADs from @from reach, or NULL. */
struct host *route_host_by_gid(const struct agent *agent, const struct host *from,
			       const struct in6_addr *gid);
struct host *route_find_host(const struct agent *agent, const struct host *from,
			     const struct cm_address *address);
struct path_record route_path(const struct host *from, const struct cm_address *to);

/* mads.c */

int cm_mads_init(struct cm_service *service);
/* Two of struct cm_ops. */
void cm_mads_transmit(struct cm *cm, const struct cm_port *port, const struct cm_address *to,
		      const struct mad *mad);
const struct cm_port *cm_mads_local_peer(struct cm *cm, const struct cm_conn *conn);
void cm_service_transmit(struct cm_service *service, const struct cm_port *port,
			 const struct cm_address *to, const struct mad *mad, bool is_corrupt);
/* Delivers the MADs that wait. */
void cm_service_deliver(struct cm_service *service);
/*
 * Has the MAD that is being delivered come again soon. Returns false once that has gone on too
 * long.
 */
bool cm_service_postpone(struct cm_service *service);
/* Delivers those now, which may postpone them again. */
void cm_service_redeliver(struct cm_service *service);
/* Ends a turn of the loop: delivers, writes notices and sets the timer. */
void cm_service_settle(struct cm_service *service);
const struct cm_port *cm_service_port(struct cm_service *service, const struct host *host);

/* inject.c */

/* One of struct cm_ops, and the function of the timer `release`. */
bool cm_inject_intercept(struct cm *cm, const struct cm_conn *conn, const struct mad *mad);
void cm_inject_release(struct timer *timer, uint64_t now_ns);
/* Sends what is held or lost for an endpoint that is closing, so that its DREQ or REJ comes after.
 */
void cm_inject_hurry(struct endpoint *endpoint);

/* ports.c: rdma_cm's port spaces. */

int port_bind(struct endpoint *endpoint, const struct cm_bind *request);
/* A listener shares its port with no endpoint whose address overlaps its own. */
int port_make_exclusive(struct endpoint *endpoint);
void port_unbind(struct endpoint *endpoint);
/* Whether an endpoint is bound to the port of @service_id, and has done nothing else. */
bool port_may_listen_soon(struct cm_service *service, const struct host *host, uint64_t service_id);

/* group.c */

/* Unless this fails, a CM_NOTICE_GROUP follows; if it `has_joined`, only for a lost group. */
int group_join(struct endpoint *endpoint, const struct cm_join *request);
void group_leave(struct endpoint *endpoint);

/* endpoint.c */

/* Returns NULL if memory is short. */
struct endpoint *endpoint_create(struct cm_session *session, uint64_t key);
/* For one that does not listen, and is in no backlog. */
void endpoint_free(struct endpoint *endpoint);

/* listener.c */

int listener_open(struct endpoint *endpoint, const struct cm_listen *request);
void listener_close(struct listener *listener);
void listener_query(const struct listener *listener, struct cm_reply *reply);
/* With a @service_id of 0, whether anything at all listens. */
bool listener_exists(struct cm_service *service, const struct host *host, uint64_t service_id);
int listener_take_request(struct cm *cm, struct cm_conn *conn, const struct cm_message *message);
/* Puts in the backlog a request of which the program has been told. */
void listener_add_request(struct listener *listener, struct endpoint *request);
/* Takes a request out of its listener's backlog, if it is in one. */
void listener_forget_request(struct endpoint *request);

/* route.c */

/* Puts the endpoint on the port that suits the target best, unless it is on one. */
int route_resolve(struct endpoint *endpoint, const struct cm_resolve *request,
		  struct cm_reply *reply);

/* commands.c */

void endpoint_close(struct endpoint *endpoint);
int endpoint_execute(struct cm_session *session, const struct cm_command *command,
		     struct cm_reply *reply);
void endpoint_report(struct cm *cm, struct cm_conn *conn, unsigned int input,
		     const struct mad *mad);

/* session.c */

/* The timer `leftovers`: runs the queues of restored sessions that have not been resumed. */
void sessions_run_leftovers(struct timer *timer, uint64_t now_ns);
/* With no sockets yet. Returns NULL if memory is short. */
struct cm_session *session_create(struct cm_service *service, struct process *process);
