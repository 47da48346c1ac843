#include "cli/cluster/protocol.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/append.h"
#include "base/clock.h"
#include "base/log.h"

#define SWITCH_PATIENCE_NS (60 * NS_PER_S)

unsigned int node_number(const char *name)
{
	for (unsigned int number = 1; number <= MAX_NODES; number++) {
		char own[NAME_SIZE], address[INET_ADDRSTRLEN];

		snprintf(own, sizeof(own), NODE_NAME, number);
		snprintf(address, sizeof(address), NODE_ADDRESS, number);
		if (!strcmp(name, own) || !strcmp(name, address))
			return number;
	}
	return 0;
}

int cluster_directory_open(const struct settings *settings, char path[PATH_MAX])
{
	settings_fabric_directory(settings, path);
	append_text(path, PATH_MAX, "/" CLUSTER_DIRECTORY);
	return sys_open(path, O_RDONLY | O_DIRECTORY);
}

/* The directory's own path may be too long for a socket. */
struct sockaddr_un power_address(int directory_fd)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" POWER_SOCKET,
		 directory_fd);
	return address;
}

int cluster_receive(int socket, struct message *message, uint64_t patience_ns)
{
	if (!sys_wait_fd(socket, POLLIN,
			 patience_ns == NEVER ? NEVER : clock_now_ns() + patience_ns))
		return -ETIMEDOUT;
	return message_receive(socket, message);
}

static int call_init(int directory_fd, struct message *message)
{
	const struct sockaddr_un address = power_address(directory_fd);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	int error = fd < 0 ? -errno : (int)sys_call(connect, fd, &address, sizeof(address));

	if (!error)
		error = message_send(fd, message);
	if (!error)
		error = cluster_receive(fd, message, SWITCH_PATIENCE_NS);
	sys_close(fd);
	return error;
}

int cluster_switch(const struct settings *settings, enum cluster_message type,
		   const struct node_set *nodes)
{
	char path[PATH_MAX];
	struct message message;
	int directory_fd = cluster_directory_open(settings, path);
	int error;

	message_init(&message, type, nodes, sizeof(*nodes));
	error = directory_fd < 0 ? directory_fd : call_init(directory_fd, &message);
	sys_close(directory_fd);
	/* There is none, or it has ended meanwhile. */
	if (error == -ENOENT || error == -ECONNREFUSED || error == -ECONNRESET || error == -EPIPE)
		return 0;
	if (error)
		log_error("cannot reach the cluster in fabric '%s': %s", settings->fabric,
			  strerror(-error));
	return error;
}
