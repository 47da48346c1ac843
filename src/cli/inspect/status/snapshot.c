#include "cli/inspect/status/snapshot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/shm.h"
#include "cli/inspect/status/format.h"
#include "control/shared/xrc_table.h"

#define STATUS_TABLE_OFFSET(process, field) \
	((process)->detail.memory.offset + offsetof(struct process_memory, stats.field))

static const struct fabric_status *request_status(struct client *client, const char *fabric)
{
	const struct fabric_status *status;
	struct message message;

	message_init(&message, REQUEST_STATUS, NULL, 0);
	if (client_call(client, &message, 0, 1)) {
		log_error("fabric '%s': %s", fabric, message.body);
		return NULL;
	}
	status = shm_map(message.fds[0], sizeof(*status), false);
	message_close_fds(&message);
	if (!status)
		log_error("cannot map the status of fabric '%s'", fabric);
	return status;
}

/* The caller closes @client in any case. */
static const struct fabric_status *connect_for_status(struct client *client,
						      const struct settings *settings)
{
	int error = client_connect(client, settings);

	if (error)
		return error == -ENOENT ? pages_alloc(sizeof(struct fabric_status)) : NULL;
	return request_status(client, settings->fabric);
}

const struct fabric_status *status_fetch(const struct settings *settings)
{
	struct client client;
	const struct fabric_status *status = connect_for_status(&client, settings);

	client_close(&client);
	return status;
}

/* Unlike a mapping, a read does not give memory to the parts of the file that have none. */
static void *read_entries(int fd, size_t offset, uint32_t count)
{
	size_t size = (size_t)count * CACHE_LINE;
	void *entries = pages_alloc(max_u64(size, 1));

	if (entries && pread(fd, entries, size, (off_t)offset) < 0) {
		pages_free(entries, max_u64(size, 1));
		return NULL;
	}
	return entries;
}

static void free_entries(const void *entries, uint32_t count)
{
	pages_free(entries, max_u64((size_t)count * CACHE_LINE, 1));
}

static bool read_status_table(struct process_snapshot *process, int fd)
{
	struct status_extent *extent = &process->extent;

	if (process->detail.memory.size < sizeof(struct process_memory) ||
	    pread(fd, extent, sizeof(*extent), (off_t)STATUS_TABLE_OFFSET(process, extent)) !=
		    sizeof(*extent)) {
		*extent = (struct status_extent){ 0 };
		return true;
	}
	extent->qps = min_u32(extent->qps, PROCESS_NUMBERS);
	extent->cqs = min_u32(extent->cqs, MAX_CQ);
	extent->srqs = min_u32(extent->srqs, MAX_SRQ);
	process->qps = read_entries(fd, STATUS_TABLE_OFFSET(process, qps), extent->qps);
	process->cqs = read_entries(fd, STATUS_TABLE_OFFSET(process, cqs), extent->cqs);
	process->srqs = read_entries(fd, STATUS_TABLE_OFFSET(process, srqs), extent->srqs);
	return process->qps && process->cqs && process->srqs;
}

/* A process that has ended meanwhile is left with nothing, and so is each if the agent has. */
static bool fetch_status_table(struct snapshot *snapshot, struct process_snapshot *process,
			       struct client *client)
{
	struct message message;
	bool is_read;
	int error;

	message_init(&message, REQUEST_STATUS_TABLE, &process->status->id,
		     sizeof(process->status->id));
	error = client_call(client, &message, sizeof(process->detail), 2);
	if (error)
		return error == -ESRCH || error == -ENOTCONN;
	memcpy(&process->detail, message.body, sizeof(process->detail));
	if (!snapshot->directory)
		snapshot->directory = shm_map(message.fds[1], sizeof(struct directory), false);
	is_read = snapshot->directory && read_status_table(process, message.fds[0]);
	message_close_fds(&message);
	return is_read;
}

static bool fetch_processes(struct snapshot *snapshot, struct client *client)
{
	const struct fabric_status *status = snapshot->status;

	snapshot->processes = calloc(status->process_count + 1, sizeof(*snapshot->processes));
	for (uint32_t i = 0; snapshot->processes && i < status->process_count; i++) {
		struct process_snapshot *process = &snapshot->processes[i];

		process->status = &status->processes[i];
		snprintf(process->label, sizeof(process->label), "%.*s (pid %d on %s)",
			 COMMAND_SIZE, command_text(process->status).bytes, process->status->pid,
			 status->hosts[process->status->host].spec.name);
		snapshot->by_slot[process_slot(process->status->id)] = process;
		if (!fetch_status_table(snapshot, process, client))
			return false;
	}
	return snapshot->processes;
}

struct snapshot *snapshot_take(const struct settings *settings)
{
	struct snapshot *snapshot = calloc(1, sizeof(*snapshot));
	struct client client;
	bool is_whole;

	if (!snapshot) {
		log_error("no memory for the status");
		return NULL;
	}
	snapshot->status = connect_for_status(&client, settings);
	is_whole = snapshot->status && fetch_processes(snapshot, &client);
	client_close(&client);
	if (is_whole)
		return snapshot;
	if (snapshot->status)
		log_error("no memory or descriptor to read the QPs of fabric '%s'",
			  settings->fabric);
	snapshot_free(snapshot);
	return NULL;
}

void snapshot_free(struct snapshot *snapshot)
{
	if (!snapshot)
		return;
	for (const struct process_snapshot *process = snapshot->processes;
	     process && process->status; process++) {
		free_entries(process->qps, process->extent.qps);
		free_entries(process->cqs, process->extent.cqs);
		free_entries(process->srqs, process->extent.srqs);
	}
	free(snapshot->processes);
	pages_free(snapshot->directory, sizeof(*snapshot->directory));
	pages_free(snapshot->status, sizeof(*snapshot->status));
	free(snapshot);
}

const struct process_snapshot *snapshot_process(const struct snapshot *snapshot, uint32_t id)
{
	const struct process_snapshot *process = snapshot->by_slot[process_slot(id)];

	return process && process->status->id == id ? process : NULL;
}

const struct host_status *snapshot_port(const struct snapshot *snapshot,
					const struct process_snapshot *process, uint32_t rail)
{
	uint16_t host = (uint16_t)process->status->host;

	return &snapshot->status->hosts[snapshot->directory ?
						directory_rail(snapshot->directory, host, rail) :
						host];
}

const struct receive_status *snapshot_receives(const struct process_snapshot *process,
					       const struct qp_status *qp)
{
	if (qp->type == IBV_QPT_XRC_SEND || qp->type == IBV_QPT_XRC_RECV)
		return NULL;
	if (!qp->srq)
		return &qp->receives;
	return qp->srq <= process->extent.srqs ? &process->srqs[qp->srq - 1].receives : NULL;
}

/* An XRC target shows in each process that has a handle on it. */
static struct peer find_xrc_target(const struct snapshot *snapshot, uint32_t number)
{
	for (const struct process_snapshot *process = snapshot->processes; process->status;
	     process++) {
		for (uint32_t index = 0; index < process->extent.qps; index++) {
			if (process->qps[index].number == number)
				return (struct peer){ true, true, process, &process->qps[index] };
		}
	}
	return (struct peer){ .is_inside = true };
}

struct peer snapshot_peer(const struct snapshot *snapshot, const struct qp_status *qp)
{
	struct block_owner owner = directory_owner(snapshot->directory, qp->peer_qpn);
	uint32_t index = number_index(owner, qp->peer_qpn);
	struct peer peer = { .is_inside = qp_is_connected(qp) && !qp->is_remote };

	if (peer.is_inside && number_is_xrc_target(qp->peer_qpn))
		return find_xrc_target(snapshot, qp->peer_qpn);
	peer.has_owner = peer.is_inside && owner.process;
	if (peer.has_owner)
		peer.process = snapshot_process(snapshot, owner.process);
	if (peer.process && index < peer.process->extent.qps &&
	    peer.process->qps[index].number == qp->peer_qpn)
		peer.qp = &peer.process->qps[index];
	return peer;
}
