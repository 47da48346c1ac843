#include "agent/fabric/xrcd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* One opening of a domain by one process. */
struct xrcd_reference {
	struct list node;
	uint32_t xrcd;
	struct xrcd_request file;
	uint32_t process;
	uint32_t record;
};

/* Returns 0 if no process of @host has that file's domain open. */
static uint32_t xrcd_of_file(const struct agent *agent, const struct host *host,
			     const struct xrcd_request *file)
{
	list_for_each(process, &agent->processes, struct process, node) {
		list_for_each(reference, &process->xrcds, struct xrcd_reference, node) {
			if (process->host == host && reference->file.has_file &&
			    reference->file.adapter == file->adapter &&
			    reference->file.device == file->device &&
			    reference->file.inode == file->inode)
				return reference->xrcd;
		}
	}
	return 0;
}

bool xrcd_is_open(const struct process *process, uint32_t xrcd)
{
	list_for_each(reference, &process->xrcds, struct xrcd_reference, node) {
		if (reference->xrcd == xrcd)
			return true;
	}
	return false;
}

static bool is_open(const struct agent *agent, uint32_t xrcd)
{
	list_for_each(process, &agent->processes, struct process, node) {
		if (xrcd_is_open(process, xrcd))
			return true;
	}
	return false;
}

/* Returns 0 if all are in use. */
static uint32_t choose_xrcd(struct agent *agent)
{
	for (uint32_t tried = 0; tried < MAX_DOMAIN; tried++) {
		bool is_first_round = agent_counts(agent)->xrcd_made < MAX_DOMAIN;
		uint32_t xrcd = 1 + agent_counts(agent)->xrcd_made++ % MAX_DOMAIN;

		if (is_first_round || !is_open(agent, xrcd))
			return xrcd;
	}
	return 0;
}

int serve_xrcd_open(struct call *call)
{
	struct process *process = call->client->process;
	struct xrcd_request request;
	struct xrcd_reference *reference;
	uint32_t xrcd = 0;

	memcpy(&request, call->request.body, sizeof(request));
	if (request.has_file) {
		xrcd = xrcd_of_file(call->agent, process->host, &request);
		if (xrcd && request.flags & O_EXCL)
			return refuse(call, -EINVAL,
				      "O_EXCL was given, but that file has an XRC domain");
		if (!xrcd && !(request.flags & O_CREAT))
			return refuse(call, -EAGAIN,
				      "that file has no XRC domain; O_CREAT makes one");
	}
	if (!xrcd)
		xrcd = choose_xrcd(call->agent);
	reference = xrcd ? malloc(sizeof(*reference)) : NULL;
	if (!reference)
		return refuse(call, -ENOMEM, "the agent has no room for another XRC domain");
	*reference =
		(struct xrcd_reference){ .xrcd = xrcd, .file = request, .process = process->id };
	record_save(&call->agent->memory.records, &reference->record, RECORD_XRCD, reference);
	list_append(&process->xrcds, &reference->node);
	message_set_body(&call->reply, &xrcd, sizeof(xrcd));
	return 0;
}

static void release(struct agent *agent, struct xrcd_reference *reference)
{
	record_remove(&agent->memory.records, reference->record);
	list_remove(&reference->node);
	free(reference);
}

int serve_xrcd_close(struct call *call)
{
	uint32_t xrcd;

	memcpy(&xrcd, call->request.body, sizeof(xrcd));
	list_for_each(reference, &call->client->process->xrcds, struct xrcd_reference, node) {
		if (reference->xrcd == xrcd) {
			release(call->agent, reference);
			return 0;
		}
	}
	return refuse(call, -EINVAL, "this process does not have XRC domain %u open", xrcd);
}

void xrcd_release(struct agent *agent, struct process *process)
{
	list_for_each_safe(reference, &process->xrcds, struct xrcd_reference, node)
		release(agent, reference);
}

int xrcds_restore(struct agent *agent)
{
	for_each_record(id, &agent->memory.records, RECORD_XRCD)
	{
		const struct xrcd_reference *saved = record_read(&agent->memory.records, id);
		struct process *process = process_by_id(agent, saved->process);
		struct xrcd_reference *reference = process ? malloc(sizeof(*reference)) : NULL;

		if (!reference)
			return process ? -ENOMEM : -EBADMSG;
		*reference = *saved;
		reference->record = id;
		list_append(&process->xrcds, &reference->node);
	}
	return 0;
}
