#include "agent/domain.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* One opening of a domain by one member. */
struct holding {
	struct list node;
	uint32_t domain;
	struct domain_request file;
};

/* Returns 0 if no process of @host has that file's domain open. */
static uint32_t domain_of_file(const struct agent *agent, const struct host *host,
			       const struct domain_request *file)
{
	list_for_each(member, &agent->members, struct member, node) {
		list_for_each(holding, &member->domains, struct holding, node) {
			if (member->host == host && holding->file.has_file &&
			    holding->file.device == file->device &&
			    holding->file.inode == file->inode)
				return holding->domain;
		}
	}
	return 0;
}

static bool is_open(const struct agent *agent, uint32_t domain)
{
	list_for_each(member, &agent->members, struct member, node) {
		list_for_each(holding, &member->domains, struct holding, node) {
			if (holding->domain == domain)
				return true;
		}
	}
	return false;
}

/* Returns 0 if all are in use. */
static uint32_t choose_domain(struct agent *agent)
{
	for (uint32_t tried = 0; tried < MAX_DOMAIN; tried++) {
		bool is_first_round = agent->domains_made < MAX_DOMAIN;
		uint32_t domain = 1 + agent->domains_made++ % MAX_DOMAIN;

		if (is_first_round || !is_open(agent, domain))
			return domain;
	}
	return 0;
}

int serve_domain_open(struct call *call)
{
	struct member *member = call->connection->member;
	struct domain_request request;
	struct holding *holding;
	uint32_t domain = 0;

	memcpy(&request, call->request.body, sizeof(request));
	if (request.has_file) {
		domain = domain_of_file(call->agent, member->host, &request);
		if (domain && request.flags & O_EXCL)
			return refuse(call, -EINVAL,
				      "O_EXCL was given, but that file has an XRC domain");
		if (!domain && !(request.flags & O_CREAT))
			return refuse(call, -EAGAIN,
				      "that file has no XRC domain; O_CREAT makes one");
	}
	if (!domain)
		domain = choose_domain(call->agent);
	holding = domain ? malloc(sizeof(*holding)) : NULL;
	if (!holding)
		return refuse(call, -ENOMEM, "the agent has no room for another XRC domain");
	*holding = (struct holding){ .domain = domain, .file = request };
	list_append(&member->domains, &holding->node);
	message_set_body(&call->reply, &domain, sizeof(domain));
	return 0;
}

static void release(struct holding *holding)
{
	list_remove(&holding->node);
	free(holding);
}

int serve_domain_close(struct call *call)
{
	uint32_t domain;

	memcpy(&domain, call->request.body, sizeof(domain));
	list_for_each(holding, &call->connection->member->domains, struct holding, node) {
		if (holding->domain == domain) {
			release(holding);
			return 0;
		}
	}
	return refuse(call, -EINVAL, "this process does not have XRC domain %u open", domain);
}

void domains_release(struct member *member)
{
	list_for_each_safe(holding, &member->domains, struct holding, node)
		release(holding);
}
