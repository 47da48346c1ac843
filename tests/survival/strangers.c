/* Another user, and another version of Verbena. */
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "control/client/client.h"
#include "fabric.h"

#define NOBODY 65534

struct place {
	char root[PATH_MAX], directory[PATH_MAX];
	struct sockaddr_un socket;
};

static struct place place_of_fabric(void)
{
	struct settings settings;
	struct place place;

	assert_int_equal(settings_from_environment(&settings), 0);
	snprintf(place.root, sizeof(place.root), "%s", settings.root);
	settings_fabric_directory(&settings, place.directory);
	agent_address(&place.socket, place.directory, -1);
	return place;
}

static int connect_to_fabric(void)
{
	const struct place place = place_of_fabric();
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	assert_return_code(
		connect(fd, (const struct sockaddr *)&place.socket, sizeof(place.socket)), errno);
	return fd;
}

/* In a child: asserts that there is no device to open, and what stderr says about that. */
static void assert_turned_away(int error, const char *reason)
{
	int said = memfd_create("stderr", 0), own = dup(STDERR_FILENO), found_error;
	struct ibv_context *context = NULL;
	struct ibv_device **devices;
	char text[4096] = "";

	dup2(said, STDERR_FILENO);
	devices = ibv_get_device_list(NULL);
	if (devices && devices[0])
		context = ibv_open_device(devices[0]);
	found_error = errno;
	dup2(own, STDERR_FILENO);
	assert_null(context);
	assert_int_equal(found_error, error);
	assert_true(pread(said, text, sizeof(text) - 1, 0) > 0);
	if (!strstr(text, reason))
		fail_msg("no '%s' in: %s", reason, text);
}

static bool become_nobody(void)
{
	return !setresgid(NOBODY, NOBODY, NOBODY) && !setresuid(NOBODY, NOBODY, NOBODY);
}

static void try_to_become_nobody(struct peer *test, void *unused)
{
	peer_send(test, &(bool){ !geteuid() && become_nobody() }, sizeof(bool));
}

static void join_as_nobody(struct peer *test, void *unused)
{
	assert_true(become_nobody());
	assert_turned_away(EACCES, "belongs to another user");
}

/* Without the library, which would refuse by itself. */
static void knock_as_nobody(struct peer *test, void *unused)
{
	struct message message;
	int fd;

	assert_true(become_nobody());
	fd = connect_to_fabric();
	message_init(&message, REQUEST_STATUS, NULL, 0);
	message_send(fd, &message);
	assert_true(readable_within(fd, PATIENCE_MS));
	assert_int_equal(message_receive(fd, &message), -ECONNRESET);
}

static void another_user_cannot_join_even_if_the_modes_allow_it(void **state)
{
	struct peer *agent;
	struct place place;
	bool may_change_user;

	peer_receive(peer_start(try_to_become_nobody, NULL), &may_change_user, sizeof(bool));
	if (!may_change_user)
		skip();
	agent = start_agent();
	place = place_of_fabric();
	assert_return_code(chmod(place.root, 0755), errno);
	peer_join(peer_start(join_as_nobody, NULL));

	assert_return_code(chmod(place.directory, 0755), errno);
	assert_return_code(chmod(place.socket.sun_path, 0777), errno);
	peer_join(peer_start(join_as_nobody, NULL));
	peer_join(peer_start(knock_as_nobody, NULL));
	assert_fabric_works();
	stop_agent(agent);
}

static void the_agent_tells_another_version_its_own(void **state)
{
	struct peer *agent = start_agent();
	struct message message;
	int fd = connect_to_fabric();

	message_init(&message, REQUEST_DOWN, NULL, 0);
	message.header.version++;
	assert_int_equal(message_send(fd, &message), 0);
	assert_true(readable_within(fd, PATIENCE_MS));
	assert_int_equal(message_receive(fd, &message), 0);
	assert_int_equal(message.header.version, PROTOCOL_VERSION);
	assert_int_equal(message.header.status, -EPROTO);
	close(fd);
	assert_fabric_works();
	stop_agent(agent);
}

/* It answers as the real one does in the case above. */
static void be_the_next_agent(struct peer *test, void *unused)
{
	const struct message_header reply = { .version = PROTOCOL_VERSION + 1, .status = -EPROTO };
	const struct place place = place_of_fabric();
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	assert_return_code(mkdir(place.directory, 0700), errno);
	assert_return_code(
		bind(listener, (const struct sockaddr *)&place.socket, sizeof(place.socket)),
		errno);
	assert_return_code(listen(listener, 1), errno);
	peer_meet(test);
	for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
		struct message_header request;

		if (read(fd, &request, sizeof(request)) > 0)
			send(fd, &reply, sizeof(reply), MSG_NOSIGNAL);
	}
}

static void join_the_next_agent(struct peer *test, void *unused)
{
	char reason[100];

	snprintf(reason, sizeof(reason),
		 "speaks protocol %u, and this version of Verbena speaks %u", PROTOCOL_VERSION + 1,
		 PROTOCOL_VERSION);
	assert_turned_away(EPROTO, reason);
}

static void the_library_names_both_versions(void **state)
{
	use_new_fabric();
	peer_meet(peer_start(be_the_next_agent, NULL));
	peer_join(peer_start(join_the_next_agent, NULL));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(another_user_cannot_join_even_if_the_modes_allow_it),
		CASE(the_agent_tells_another_version_its_own),
		CASE(the_library_names_both_versions),
	};

	return RUN_CASES(cases, argc, argv);
}
