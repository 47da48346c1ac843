/* What `ssh` and `verbena fault` ask of a cluster's init, in messages like the agent's. */
#pragma once

#include "base/bitmap.h"
#include "control/protocol/message.h"

#define MAX_NODES 250

/* Among the fabric's files. Its cluster holds a lock on it, and puts it first in PATH. */
#define CLUSTER_DIRECTORY "cluster"
#define POWER_SOCKET "power.sock"
/* An abstract name in each node's network, so that `ssh` needs nothing from its environment. */
#define SSH_SOCKET "\0verbena-ssh"

/* Nodes are numbered from 1. */
#define NODE_NAME "node%u"
#define NODE_ADDRESS "10.0.0.%u"

enum cluster_message {
	/* A struct login_request, with the command in a file. Three CLUSTER_STREAMs follow. */
	CLUSTER_LOGIN,
	CLUSTER_STREAM, /* The command's stdin, stdout or stderr. */
	CLUSTER_STARTED, /* The answer: 0 or a negative errno. */
	CLUSTER_ENDED, /* The command's wait status. */

	/* Each of these has a struct node_set, and is sent back when it is done. */
	CLUSTER_UNPLUG,
	CLUSTER_POWER_OFF,
	CLUSTER_POWER_ON,
};

struct login_request {
	uint32_t node;
	char terminal[64]; /* The value of TERM. */
};

struct node_set {
	uint64_t bits[MAX_NODES / 64 + 1];
};

#define node_set_for_each(number, set)                                    \
	for (unsigned int(number) = 1; (number) <= MAX_NODES; (number)++) \
		if (bitmap_test((set)->bits, number))

/* Returns 0 if @name is neither the name nor the address of a node. */
unsigned int node_number(const char *name);

/* Returns the descriptor of the CLUSTER_DIRECTORY of a fabric, or a negative errno. */
int cluster_directory_open(const struct settings *settings, char path[PATH_MAX]);

struct sockaddr_un power_address(int directory_fd);

/* Like message_receive(), but waits for up to @patience_ns, which may be NEVER. */
int cluster_receive(int socket, struct message *message, uint64_t patience_ns);

/* Returns once that is done, or at once if the fabric has no cluster. Prints why it fails. */
int cluster_switch(const struct settings *settings, enum cluster_message type,
		   const struct node_set *nodes);
