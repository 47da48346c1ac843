#include "cli/cluster/login.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <paths.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "tools/common/die.h"

#define STREAMS 3
#define SSH_PORT 22
#define FIRST_CLIENT_PORT 32768

struct login {
	struct login_request request;
	unsigned int origin;
	char *command; /* Empty for a shell. */
	int streams[STREAMS];
};

/* What a login would set, the locale that ssh forwards, and our own settings. */
static const char *const inherited[] = { "HOME", "USER", "LOGNAME",  "PATH",
					 "LANG", "LC_*", "VERBENA_*" };

static char **exported;
static size_t exported_count;

int login_export(const char *name, const char *value)
{
	exported = must_get(reallocarray(exported, exported_count + 1, sizeof(*exported)), name);
	exported[exported_count++] = must_get(strdup(name), name);
	must(setenv(name, value, 1), name);
	return 0;
}

static bool is_inherited(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(inherited); i++) {
		if (!fnmatch(inherited[i], name, 0))
			return true;
	}
	for (size_t i = 0; i < exported_count; i++) {
		if (!strcmp(exported[i], name))
			return true;
	}
	return false;
}

/* A service account's is nologin. */
const char *login_shell(void)
{
	const struct passwd *user = getpwuid(getuid());
	const char *const choices[] = { getenv("SHELL"), user ? user->pw_shell : NULL };

	for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
		if (choices[i] && !fnmatch("*sh", choices[i], 0) && !access(choices[i], X_OK))
			return choices[i];
	}
	return _PATH_BSHELL;
}

static void drop_foreign_variables(void)
{
	for (char **variable = environ; *variable;) {
		char *name = must_get(strndup(*variable, strcspn(*variable, "=")), "strndup");
		const char *before = *variable;

		if (!is_inherited(name))
			unsetenv(name);
		variable += *variable == before;
		free(name);
	}
}

static void set_environment(const struct login *login, const char *shell)
{
	const struct passwd *user = getpwuid(getuid());
	int port = FIRST_CLIENT_PORT + getpid() % FIRST_CLIENT_PORT;
	char text[NAME_SIZE];

	drop_foreign_variables();
	setenv(ENV_HOST, node_host(login->request.node).bytes, 1);
	setenv("SHELL", shell, 1);
	if (user) {
		setenv("HOME", user->pw_dir, 0);
		setenv("USER", user->pw_name, 0);
		setenv("LOGNAME", user->pw_name, 0);
	}
	snprintf(text, sizeof(text), NODE_ADDRESS " %d %d", login->origin, port, SSH_PORT);
	setenv("SSH_CLIENT", text, 1);
	snprintf(text, sizeof(text), NODE_ADDRESS " %d " NODE_ADDRESS " %d", login->origin, port,
		 login->request.node, SSH_PORT);
	setenv("SSH_CONNECTION", text, 1);
	if (!ttyname_r(STDIN_FILENO, text, sizeof(text))) {
		setenv("SSH_TTY", text, 1);
		setenv("TERM", login->request.terminal, 1);
	}
}

static void reset_signals(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void exec_shell(const struct login *login)
{
	char *shell = must_get(strdup(login_shell()), "strdup");
	char name[NAME_MAX];

	setsid();
	if (isatty(STDIN_FILENO))
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	closefrom(STREAMS);
	reset_signals();
	set_environment(login, shell);
	snprintf(name, sizeof(name), "%s%s", *login->command ? "" : "-", basename(shell));
	execl(shell, name, *login->command ? "-c" : NULL, login->command, NULL);
	die("%s: %s", shell, strerror(errno));
}

static int receive_fd(int socket, enum cluster_message type, struct message *message)
{
	if (cluster_receive(socket, message, NEVER) || message->header.type != type ||
	    message->fd_count != 1)
		return -EPROTO;
	return message->fds[0];
}

static int receive_login(int socket, struct login *login)
{
	struct message message;
	int file = receive_fd(socket, CLUSTER_LOGIN, &message);
	struct stat status;

	if (file < 0 || message.size != sizeof(login->request) || fstat(file, &status))
		return -EPROTO;
	memcpy(&login->request, message.body, sizeof(login->request));
	login->request.terminal[sizeof(login->request.terminal) - 1] = '\0';
	login->command = calloc(1, (size_t)status.st_size + 1);
	if (!login->command || pread(file, login->command, (size_t)status.st_size, 0) < 0)
		return -errno;
	for (int i = 0; i < STREAMS; i++) {
		login->streams[i] = receive_fd(socket, CLUSTER_STREAM, &message);
		if (login->streams[i] < 0)
			return -EPROTO;
	}
	return 0;
}

static int admit(const struct nodes *nodes, int socket, unsigned int number)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid())
		return -EACCES;
	if (!number || number > nodes->count)
		return -ENOENT;
	return nodes->at[number].is_on ? 0 : -EHOSTUNREACH;
}

static void answer(int socket, enum cluster_message type, int status)
{
	struct message message;

	message_init(&message, type, &status, sizeof(status));
	message_send(socket, &message);
}

/* From here on this process has only the streams and the socket, whose number it returns. */
static int shed_descriptors(const struct login *login, int socket)
{
	for (int fd = 0; fd < STREAMS; fd++)
		dup2(login->streams[fd], fd);
	dup2(socket, STREAMS);
	closefrom(STREAMS + 1);
	return STREAMS;
}

void login_serve(const struct nodes *nodes, unsigned int origin, int socket,
		 const struct rlimit *files)
{
	struct login login = { .origin = origin };
	int status = receive_login(socket, &login);
	pid_t child = -1;

	if (!status)
		status = admit(nodes, socket, login.request.node);
	if (!status) {
		node_enter(nodes, login.request.node);
		socket = shed_descriptors(&login, socket);
		setrlimit(RLIMIT_NOFILE, files);
		child = fork();
		status = child < 0 ? -errno : 0;
	}
	if (!child)
		exec_shell(&login);
	answer(socket, CLUSTER_STARTED, status);
	for (int fd = 0; fd < STREAMS; fd++)
		close(fd);
	if (!status && waitpid(child, &status, 0) == child)
		answer(socket, CLUSTER_ENDED, status);
	_exit(EXIT_SUCCESS);
}
