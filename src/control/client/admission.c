#include "control/client/admission.h"

#include <pthread.h>

#include "base/random.h"
#include "base/sys.h"
#include "control/protocol/token.h"

static struct admission inherited;

static void read_environment(void)
{
	token_parse(&inherited, sizeof(inherited), getenv(ENV_ADMISSION));
}

const struct admission *admission_inherited(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return &inherited;
}

/* The default directory is left out, since its name changes with the user. */
static uint64_t hash_fabric(const struct settings *settings)
{
	return hash_u64(hash_string(settings->fabric)) +
	       (settings->root_is_default ? 0 : hash_string(settings->root));
}

void admission_export(struct admission *admission, const struct settings *settings)
{
	char text[TOKEN_SIZE(sizeof(*admission))];

	admission->fabric = hash_fabric(settings);
	token_format(text, admission, sizeof(*admission));
	setenv(ENV_ADMISSION, text, 1);
}

bool admission_applies(const struct settings *settings)
{
	return admission_inherited()->address && geteuid() &&
	       inherited.fabric == hash_fabric(settings);
}

socklen_t admission_address(struct sockaddr_un *address, const struct admission *admission)
{
	return sys_abstract_address(address, "verbena-agent", admission->address);
}

int admission_connect(int socket)
{
	struct sockaddr_un address;
	socklen_t size = admission_address(&address, admission_inherited());
	int error = sys_connect(socket, &address, size);

	if (!error && sys_call(sendto, socket, &inherited.secret, sizeof(inherited.secret),
			       MSG_NOSIGNAL, NULL, 0) < 0)
		error = -ECONNREFUSED;
	return error;
}
