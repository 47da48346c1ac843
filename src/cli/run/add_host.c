#include "cli/run/add_host.h"

#include "base/log.h"
#include "control/protocol/fault.h"
#include "control/settings/devices.h"

static int add_port(struct client *client, const char *fabric, const struct host_spec *spec)
{
	const struct fault_request request = { .action = FAULT_ADD_HOST, .new_host = *spec };
	struct message message;
	int error;

	message_init(&message, REQUEST_FAULT, &request, sizeof(request));
	error = client_call(client, &message, sizeof(struct fault_reply), 0);
	if (error)
		log_error("fabric '%s': %s", fabric, message.body);
	return error;
}

int add_host(struct client *client, const struct settings *settings)
{
	struct devices *devices;
	int error = devices_load(&devices, settings);

	if (error)
		return error;
	for_each_rail(rail, devices->rail_set)
		error = error ? error :
				add_port(client, settings->fabric, &devices->rails[rail].spec);
	devices_free(devices);
	return error;
}
