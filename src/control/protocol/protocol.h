/*
 * The agent's protocol. On a SOCK_SEQPACKET socket, a client sends one request and reads one reply.
 * Each is a header and a body, with up to MESSAGE_MAX_FDS descriptors. The body of a failed reply
 * is the reason, as text.
 */
#pragma once

#include "control/settings/settings.h"
#include "control/shared/fabric_file.h"
#include "control/shared/view.h"

/* Covers the messages and every layout in shared memory. Raise it when any of them changes. */
#define PROTOCOL_VERSION 5

#define AGENT_SOCKET "agent.sock"
#define SYSFS_DIRECTORY "hosts"
#define AGENT_PROGRAM "verbena-agent"

#define MESSAGE_MAX_BODY 2048
#define MESSAGE_MAX_FDS 3

/* The same in every version, so that two versions can tell each other so. */
struct message_header {
	uint32_t version;
	uint16_t type;
	int16_t status; /* In a reply, 0 or a negative errno. */
};

/* A request's status, if it is not 0. */
#define REQUEST_NEEDS_NO_REPLY 1

enum request_type {
	/* From anyone. */
	REQUEST_HELLO,
	REQUEST_DOWN, /* -> down_reply. The agent then exits, which closes the socket. */
	REQUEST_STATUS, /* -> a descriptor of a struct fabric_status */
	REQUEST_STATUS_TABLE, /* a process -> status_table_reply, two files: its own, the fabric's
			       */
	REQUEST_SYSFS, /* sysfs_request -> sysfs_reply */
	REQUEST_PORT_COUNTERS, /* host_spec -> port_counters */
	REQUEST_FAULT, /* fault_request -> fault_reply, of control/protocol/fault.h */
	REQUEST_FAULT_LIST, /* -> a descriptor of a struct fault_list */
	REQUEST_IPOIB, /* ipoib_request, of control/protocol/ipoib.h */
	REQUEST_ADMISSION, /* -> a struct admission, of control/client/admission.h */
	REQUEST_LIMITS, /* -> agent_limits */
	REQUEST_HANDOVER, /* agent_limits -> admission, the locked directory. The agent exits. */
	REQUEST_JOIN, /* join_request -> membership, the fabric's file, its marker, the view's */
	REQUEST_REJOIN, /* membership. -ENODATA from an agent that waits for REQUEST_RESTORE. */
	REQUEST_RESTORE, /* the fabric's file */
	/* From a process that has joined. */
	REQUEST_PORT, /* host_spec of a further port -> its entry in the directory, as a uint16_t */
	REQUEST_BLOCK, /* how many it has -> the next block's first number. Both are uint32_t. */
	REQUEST_RINGS, /* a peer's id, or 0 for any pair that is pending -> ring_setup */
	REQUEST_RINGS_WITH_FILES, /* the same -> ring_setup, the rings' file, the view's file */
	REQUEST_RINGS_TAKEN, /* the peer's id. Until this, the pair is pending. */
	REQUEST_RINGS_CLOSED, /* the id of a peer that has ended */
	REQUEST_MULTICAST, /* multicast_request */
	REQUEST_XRCD_OPEN, /* xrcd_request -> the XRC domain, as a uint32_t */
	REQUEST_XRCD_CLOSE, /* the XRC domain */
	REQUEST_XRC_TABLE, /* -> the file_extent of control/shared/xrc_table.h, its file */
	REQUEST_XRC_HOLD, /* xrc_request -> the target QP's number, as a uint32_t */
	REQUEST_XRC_RELEASE, /* the handle's name */
	REQUEST_CM, /* the sockets of control/protocol/cm.h -> the agent's generation */
	REQUEST_CM_RESUME, /* new sockets for the endpoints that it has -> the agent's generation */
	REQUEST_UMAD_OPEN, /* umad_open, the socket of control/protocol/umad.h -> its uint64_t id */
	REQUEST_UMAD_REGISTER, /* umad_registration -> the MAD agent's number, as a uint32_t */
	REQUEST_UMAD_UNREGISTER, /* umad_registration */
	REQUEST_UMAD_SEND, /* umad_message */
	REQUEST_UMAD_SEND_LONG, /* umad_message, its file */
	REQUEST_ROCE_PORT, /* a new UDP socket, for a port that is not open yet -> its socket queue
			    */
	REQUEST_ROCE_RESTORE, /* that queue, from an earlier agent */
	REQUEST_ROCE_SOCKET, /* a new UDP socket -> that or another, bound to the host's port */
	REQUEST_CAPTURE, /* the file -> its uint64_t id, the socket of control/capture.h */
	REQUEST_CAPTURE_FLUSH, /* that id, from anyone. The file then has all that was recorded. */
	REQUEST_TYPE_COUNT,
};

#define COMMAND_SIZE 16

struct join_request {
	struct host_spec host;
	char command[COMMAND_SIZE];
	uint32_t has_reporter; /* Which reads the counters in its view, even after its end. */
};

/* For each port in turn, from rail 0 up. The tree is whole after the last. */
struct sysfs_request {
	struct host_spec host;
	struct profile profile;
	uint64_t digest; /* As in struct devices. */
	uint64_t umad_index; /* How many ports come before it. */
};

/* A host has a tree for each profile that its processes use. */
struct sysfs_reply {
	char tree[sizeof(SYSFS_DIRECTORY "/@0123456789abcdef") + NAME_SIZE]; /* In the fabric's. */
};

struct membership {
	uint64_t fabric; /* As in the directory. */
	uint32_t generation; /* Of the agent. */
	uint32_t process;
	uint32_t host;
	struct file_extent view; /* A struct process_memory or, under `ulimit -f`, only its view. */
};

/* What two processes map together; link/ring/ring.h lays it out, and touches far less. */
#define LINK_MEMORY_SIZE (5 * 1024 * 1024)
/*
 * Their extent has that much for each pair of lanes, and then the overflow. Under `ulimit -f` it
 * may have only a start.
 */
#define LINK_LANES_SIZE ((size_t)LINK_MEMORY_SIZE * MAX_LANES * MAX_LANES)
#define LINK_OVERFLOW_SIZE (UINT64_C(512) << 20)
#define LINK_FILE_SIZE (LINK_LANES_SIZE + LINK_OVERFLOW_SIZE)
#define LINK_TAIL_SIZE (64 * 1024)

struct ring_setup {
	uint32_t peer;
	uint32_t host;
	struct file_extent rings;
	struct file_extent view; /* The peer's. */
	uint64_t is_in_fabric_file; /* Both are. */
};

struct multicast_request {
	uint16_t lid;
	uint16_t member; /* 1 to receive what is sent to the LID, 0 to stop. */
};

struct xrcd_request {
	uint64_t device;
	uint64_t inode;
	uint32_t has_file;
	uint32_t flags; /* O_CREAT and O_EXCL. */
	uint64_t adapter; /* The index of the RDMA device. */
};

/* For a handle on an XRC target QP. */
struct xrc_request {
	uint64_t name; /* Tells it from the process's other handles. */
	uint32_t domain;
	uint32_t adapter;
	uint32_t creates;
	uint32_t number; /* Unless it creates the QP. */
};

struct down_reply {
	uint32_t processes; /* How many were still in the fabric. */
};

/*
 * As on a cable, with headers. A process's lacks the direct copies that others make to or from it.
 */
struct traffic {
	uint64_t bytes_sent;
	uint64_t bytes_received;
	uint64_t packets_sent;
	uint64_t packets_received;
};

/* One for each port. */
struct host_status {
	struct host_spec spec;
	uint32_t first; /* The entry of its host's first port. */
	uint64_t guid;
	uint32_t lid;
	uint64_t subnet_prefix;
	uint8_t state;
	uint8_t physical_state;
	uint64_t counters[COUNTER_COUNT]; /* Of all its processes since the agent started. */
	struct traffic traffic;
};

struct process_status {
	uint32_t id;
	int32_t pid; /* 0 if it is in a PID namespace that the agent cannot see. */
	uint32_t host; /* An index into `hosts`. */
	uint32_t rail_set;
	char command[COMMAND_SIZE];
	uint64_t counters[COUNTER_COUNT];
	struct traffic traffic;
};

/* The steps at which a connection waits for a program. */
enum cm_wait {
	CM_WAITS_FOR_PEER, /* It has sent a request or a reply. */
	CM_WAITS_FOR_ACCEPT, /* It has taken a request. */
	CM_WAITS_FOR_ESTABLISH, /* A reply has come. */
	CM_WAITS_FOR_DISCONNECT, /* The peer has disconnected. */
	CM_WAIT_COUNT,
};

struct cm_waiters {
	uint32_t count;
	uint32_t digest; /* Changes when they do. */
};

/* What only the agent knows about a process. */
struct status_table_reply {
	struct file_extent memory; /* In the first descriptor. */
	uint32_t is_stopped; /* By a signal or a debugger. */
	struct cm_waiters connections[CM_WAIT_COUNT];
};

#define MAX_LISTENERS 65536

struct listener_status {
	uint64_t service_id;
	uint64_t service_mask;
	struct in6_addr address; /* IPv4 is mapped. All zeroes is the wildcard. */
	uint16_t family; /* 0 for a listener of libibcm, which has no address or port. */
	uint16_t port_space;
	uint16_t port;
	int32_t pid;
	uint32_t host;
	uint32_t backlog;
	uint32_t waiting; /* Requests that the program has not taken yet. */
	uint32_t process;
	uint64_t oldest_waiting; /* Tells that request from others. */
};

/* One address of an IPoIB interface. */
struct ipoib_status {
	struct in6_addr address;
	uint32_t prefix;
	uint16_t pkey;
	int32_t pid;
	uint32_t host;
};

struct fabric_status {
	int32_t agent_pid;
	uint32_t host_count;
	uint32_t process_count;
	uint32_t listener_count;
	uint32_t ipoib_count;
	struct host_status hosts[MAX_HOSTS];
	struct process_status processes[MAX_PROCESSES];
	struct listener_status listeners[MAX_LISTENERS];
	struct ipoib_status ipoib[16 * MAX_HOSTS];
};
