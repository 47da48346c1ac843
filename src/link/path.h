/* Whether packets get through: what the switches, the cables and the two ports would do. */
#pragma once

#include "link/flow.h"

/* Stands for the owner of a QP that is reached by UDP. */
#define OWNER_OUTSIDE ((struct block_owner){ .host = OUTSIDE_FABRIC })

/* Whether @gid is one of those of @host, in either version of RoCE. */
bool host_has_gid(const struct directory_host *host, const union ibv_gid *gid);

/* The port of the host whose first is @host that @address names, or else that first. */
uint16_t path_find_port(const struct directory *directory, const struct flow *flow, uint16_t host,
			const struct ibv_ah_attr *address);

/* Who has @number, with the port of its host that a packet with @address would come to. */
static inline struct block_owner path_owner(const struct directory *directory,
					    const struct flow *flow, uint32_t number,
					    const struct ibv_ah_attr *address)
{
	struct block_owner owner = directory_owner(directory, number);

	if (unlikely(atomic_load_explicit(&directory->hosts[owner.host].rail_set,
					  memory_order_relaxed) > 1))
		owner.host = path_find_port(directory, flow, owner.host, address);
	return owner;
}

/* Returns NULL, or why the GIDs in @route do not lead from the flow's Ethernet port to @target. */
const char *path_check_gids(const struct directory *directory, const struct flow *flow,
			    uint16_t target, const struct ibv_global_route *route);

struct path_advice {
	char bytes[96];
};

/* The end of a message: which indexes would do where those GIDs do not, if any. */
struct path_advice path_advise(const struct directory *directory, const struct flow *flow,
			       uint16_t target, const struct ibv_ah_attr *address)
	__attribute__((cold));

/* Returns NULL, or why a packet with @address does not come to the port that @owner is on. */
static inline const char *path_misaddressed(const struct directory *directory,
					    const struct flow *flow, struct block_owner owner,
					    const struct ibv_ah_attr *address)
{
	const struct directory_host *host = &directory->hosts[owner.host];

	if (unlikely(!owner.process))
		return "no process has that QP number";
	if (unlikely(host->is_ethernet != flow->transport->is_ethernet))
		return "that QP is on a port with another link layer";
	if (unlikely(!directory_has_lid(directory, owner.host, address->dlid)))
		return "that QP is on a host with another LID";
	if (host->is_ethernet && address->is_global)
		return path_check_gids(directory, flow, owner.host, &address->grh);
	if (address->is_global && !host_has_gid(host, &address->grh.dgid))
		return "that QP is on a host with another GID";
	return NULL;
}

/*
 * For a QP number that nobody has, as after a power cut: the host that has @address, or else our
 * own, whose port is on the way to anywhere.
 */
uint16_t path_addressed_host(const struct directory *directory, const struct flow *flow,
			     const struct ibv_ah_attr *address) __attribute__((cold));

/* One end of a path. */
struct path_end {
	struct block_owner owner;
	uint32_t qpn;
	const struct process_view *view; /* NULL if that is not mapped. */
};

/*
 * Returns NULL, or what stops packets that are rightly addressed to @end; with @both_ways, also
 * those that come from there. Nothing does if directory_path_breaks() is 0, which is the quick
 * test.
 */
const char *path_find_break(const struct session *session, const struct flow *flow,
			    struct path_end end, bool both_ways);

/* Whether a packet is lost for that reason. Logs it. */
bool path_loses(const struct session *session, const struct flow *flow, struct path_end end)
	__attribute__((cold));

/* Whether the flow takes packets from that sender. It logs why not, and remembers a yes. */
bool path_admit(const struct directory *directory, struct flow *flow,
		const struct arrival *arrival);
