#include "cli/cluster/ssh.h"

#include <ctype.h>
#include <fcntl.h>
#include <getopt.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/cluster/protocol.h"
#include "cli/cluster/relay.h"

/* All of OpenSSH's. Most are about keys and the transport, and mean nothing here. */
#define OPTIONS "+:1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"
#define UNSUPPORTED_OPTIONS "DGJLNOQRWw"
#define SFTP_SERVER "PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh exec sftp-server"
/* MAX_ARG_STRLEN, which limits sshd too. */
#define MAX_COMMAND (128 * 1024 - 1)

struct invocation {
	const char *user;
	char *host;
	char **words;
	int terminal_requests; /* Negative for -T. */
	bool ignores_input, detaches, is_quiet, is_subsystem;
};

static PRINTF_LIKE(1, 2) _Noreturn void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(EXIT_SSH_FAILED);
}

static void apply_option(struct invocation *call, int letter)
{
	if (letter == '?' || letter == ':')
		fail("ssh: %s -- %c",
		     letter == '?' ? "unknown option" : "option requires an argument", optopt);
	if (strchr(UNSUPPORTED_OPTIONS, letter))
		fail("ssh: a Verbena cluster has no option -%c, as it only runs commands", letter);
	if (letter == 'V') {
		fputs("ssh of a Verbena " VERBENA_VERSION " cluster\n", stderr);
		_exit(EXIT_SUCCESS);
	}
	if (letter == 'l')
		call->user = optarg;
	if (letter == 't')
		call->terminal_requests = call->terminal_requests > 0 ? 2 : 1;
	if (letter == 'T')
		call->terminal_requests = -1;
	call->ignores_input |= letter == 'n' || letter == 'f';
	call->detaches |= letter == 'f';
	call->is_quiet |= letter == 'q';
	call->is_subsystem |= letter == 's';
}

static void parse_options(struct invocation *call, int argc, char **argv)
{
	for (int letter; (letter = getopt(argc, argv, OPTIONS)) != -1;)
		apply_option(call, letter);
}

/* Options may also follow the destination, unless "--" came before it. */
static void parse(struct invocation *call, int argc, char **argv)
{
	char *at;

	parse_options(call, argc, argv);
	if (optind == argc)
		fail("usage: ssh [-fnqTt] [-l user] [-o option] [user@]node [command [argument ...]]");
	call->host = argv[optind++];
	if (strcmp(argv[optind - 2], "--") != 0)
		parse_options(call, argc, argv);
	call->words = argv + optind;
	at = strrchr(call->host, '@');
	if (at) {
		*at = '\0';
		call->user = call->host;
		call->host = at + 1;
	}
	for (at = call->host; *at; at++)
		*at = (char)(isgraph((unsigned char)*at) ? tolower(*at) : '?');
}

static unsigned int find_node(const char *host)
{
	char own[HOST_NAME_MAX + 1] = "";

	gethostname(own, sizeof(own));
	if (!strcmp(host, "localhost") || !strcmp(host, "127.0.0.1") || !strcmp(host, "::1"))
		host = own;
	return node_number(host);
}

/* The words are joined with spaces, for the remote shell to take apart. */
static int store_command(const struct invocation *call)
{
	int file = memfd_create("command", 0);
	bool is_stored = file >= 0;

	if (call->is_subsystem && (!*call->words || strcmp(*call->words, "sftp") != 0))
		fail("subsystem request failed on channel 0");
	for (char **word = call->words; is_stored && *word; word++)
		is_stored = dprintf(file, "%s%s", word == call->words ? "" : " ",
				    call->is_subsystem ? SFTP_SERVER : *word) >= 0;
	if (!is_stored)
		fail("ssh: cannot store the command: %s", strerror(errno));
	if (lseek(file, 0, SEEK_CUR) > MAX_COMMAND)
		fail("ssh: the command is longer than %d bytes", MAX_COMMAND);
	return file;
}

static bool wants_terminal(const struct invocation *call)
{
	int requests = call->terminal_requests;

	if (!requests && !*call->words)
		requests = 1;
	if (requests != 1 || isatty(STDIN_FILENO))
		return requests > 0;
	if (!call->is_quiet)
		fputs("Pseudo-terminal will not be allocated because stdin is not a terminal.\n",
		      stderr);
	return false;
}

static int send_fd(int socket, struct message *message, int fd)
{
	message_add_fd(message, fd);
	return message_send(socket, message);
}

static int log_in(int socket, const struct invocation *call, const struct relay *relay)
{
	const struct sockaddr_un address = { AF_UNIX, SSH_SOCKET };
	const struct passwd *user = call->user ? getpwnam(call->user) : NULL;
	struct login_request request = { .node = find_node(call->host) };
	int command = store_command(call);
	int error = (int)sys_call(connect, socket, &address, sizeof(address));
	struct message message;

	if (call->user && (!user || user->pw_uid != geteuid()))
		return -EACCES;
	snprintf(request.terminal, sizeof(request.terminal), "%s",
		 setting_text("TERM") ? getenv("TERM") : "dumb");
	message_init(&message, CLUSTER_LOGIN, &request, sizeof(request));
	if (!error)
		error = send_fd(socket, &message, command);
	for (size_t i = 0; !error && i < ARRAY_SIZE(relay->far); i++) {
		message_init(&message, CLUSTER_STREAM, NULL, 0);
		error = send_fd(socket, &message, relay->far[i]);
	}
	if (!error)
		error = cluster_receive(socket, &message, NEVER);
	if (!error)
		memcpy(&error, message.body, sizeof(error));
	return error;
}

static _Noreturn void refuse(const struct invocation *call, int error)
{
	if (call->is_quiet)
		_exit(EXIT_SSH_FAILED);
	if (error == -ENOENT)
		fail("ssh: Could not resolve hostname %s: Name or service not known", call->host);
	if (error == -EACCES)
		fail("%s: Permission denied: a cluster has only the user who started it.",
		     call->host);
	fail("ssh: connect to host %s port 22: %s", call->host, strerror(-error));
}

int ssh_main(int argc, char **argv)
{
	struct invocation call = { 0 };
	struct relay relay;
	int fd, status;

	parse(&call, argc, argv);
	/* What the caller has left open would keep its pipes from ending. */
	closefrom(STDERR_FILENO + 1);
	if (call.ignores_input)
		close(STDIN_FILENO);
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		;
	relay_open(&relay, wants_terminal(&call));
	fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	status = fd < 0 ? -errno : log_in(fd, &call, &relay);
	if (status)
		refuse(&call, status);
	if (call.detaches && daemon(true, true))
		fail("ssh: daemon: %s", strerror(errno));

	status = relay_run(&relay, fd);
	if (!call.is_quiet && (status < 0 || relay.is_terminal))
		fprintf(stderr, "Connection to %s closed%s.\n", call.host,
			status < 0 ? " by remote host" : "");
	return status >= 0 && WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SSH_FAILED;
}
