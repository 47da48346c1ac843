/*
 * A driver gives every entry (WQE) of a queue the size of its largest request: a header, and then
 * SGEs or inline data. It rounds that up, and the whole queue to a power of two, and reports back
 * some of the room that this makes. So the sizes limit one another.
 */
#include "control/settings/queue_sizes.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "control/settings/capacity.h"

#define BLOCK_SIZE 64U
#define SGE_SIZE ((uint32_t)sizeof(struct ibv_sge))

#define OPCODE(name) (1U << IBV_WR_##name)

bool misfit_set(struct misfit *misfit, enum profile_key_index key, const char *format, ...)
{
	va_list arguments;

	misfit->key = key;
	va_start(arguments, format);
	vsnprintf(misfit->text, sizeof(misfit->text), format, arguments);
	va_end(arguments);
	return false;
}

bool size_fits(const struct profile *profile, const char *name, uint64_t value,
	       enum profile_key_index key, struct misfit *misfit)
{
	uint64_t limit = profile_get(profile, &profile_keys[key]);

	return value <= limit ||
	       misfit_set(misfit, key, "%s is %" PRIu64 ", but the device's limit is %" PRIu64,
			  name, value, limit);
}

static uint32_t header_size(const struct profile *profile, enum ibv_qp_type type, uint32_t opcodes)
{
	uint64_t size = profile->wqe_header_send;

	if (opcodes & (OPCODE(RDMA_WRITE) | OPCODE(RDMA_WRITE_WITH_IMM) | OPCODE(RDMA_READ)))
		size = max_u64(size, profile->wqe_header_rdma);
	if (opcodes & (OPCODE(ATOMIC_CMP_AND_SWP) | OPCODE(ATOMIC_FETCH_AND_ADD)))
		size = max_u64(size, profile->wqe_header_atomic);
	if (opcodes & (OPCODE(BIND_MW) | OPCODE(LOCAL_INV)))
		size = max_u64(size, profile->wqe_header_bind);
	if (type == IBV_QPT_UD)
		size += profile->wqe_header_ud;
	else if (type == IBV_QPT_XRC_SEND)
		size += profile->wqe_header_xrc;
	return (uint32_t)size;
}

/* How much inline data fits in @room bytes. */
static uint32_t inline_room(const struct profile *profile, uint32_t room)
{
	uint32_t count = profile->inline_header_repeats ? (room + BLOCK_SIZE - 1) / BLOCK_SIZE : 1;

	return room - min_u32(room, count * (uint32_t)profile->inline_header);
}

static uint32_t room_in(const struct profile *profile, uint32_t wqe_size, uint32_t header)
{
	uint32_t usable = min_u32(wqe_size, (uint32_t)profile->max_wqe_bytes);

	return usable - min_u32(usable, header);
}

/* Returns 0 if not even the largest WQE holds such a request. */
static uint32_t smallest_wqe(const struct profile *profile, uint32_t header,
			     const struct ibv_qp_cap *cap)
{
	for (uint32_t size = BLOCK_SIZE;;
	     size += profile->wqe_rounding == ROUNDING_BLOCKS ? BLOCK_SIZE : size) {
		uint32_t room = room_in(profile, size, header);

		if (size >= header && room >= cap->max_send_sge * SGE_SIZE &&
		    inline_room(profile, room) >= cap->max_inline_data)
			return size;
		if (size >= profile->max_wqe_bytes)
			return 0;
	}
}

static bool round_send_queue(const struct profile *profile, uint32_t header, uint32_t most_inline,
			     struct ibv_qp_cap *cap, struct misfit *misfit)
{
	uint32_t wqe_size = smallest_wqe(profile, header, cap);
	uint32_t spare = (uint32_t)(profile->sq_spare_bytes + profile->sq_spare_wqes * wqe_size);
	uint32_t bytes = round_up_pow2(cap->max_send_wr * wqe_size + spare);
	uint32_t room = room_in(profile, wqe_size, header);
	bool counts_blocks = profile->max_qp_wr_counts_blocks;
	uint64_t most = counts_blocks ? profile->max_qp_wr * BLOCK_SIZE : profile->max_sq_bytes;

	if (!wqe_size)
		return misfit_set(misfit, KEY_max_wqe_bytes,
				  "max_send_sge %u and max_inline_data %u do not fit in a request "
				  "after its header of %u bytes",
				  cap->max_send_sge, cap->max_inline_data, header);
	if (bytes > most)
		return misfit_set(
			misfit, counts_blocks ? KEY_max_qp_wr_counts_blocks : KEY_max_sq_bytes,
			"max_send_wr is %u, but with max_send_sge %u and max_inline_data %u "
			"a request takes %u bytes, and at most %" PRIu64 " fit",
			cap->max_send_wr, cap->max_send_sge, cap->max_inline_data, wqe_size,
			(most - min_u64(most, spare)) / wqe_size);
	cap->max_send_wr = min_u32((bytes - spare) / wqe_size, MAX_QP_WR);
	if (profile->reports_inline_room)
		cap->max_inline_data = min_u32(inline_room(profile, room), most_inline);
	if (profile->reports_send_sge_room)
		cap->max_send_sge = min_u32(room / SGE_SIZE, (uint32_t)profile->max_sge);
	return true;
}

bool size_send_queue(const struct profile *profile, enum ibv_qp_type type, uint32_t opcodes,
		     struct ibv_qp_cap *cap, struct misfit *misfit)
{
	enum profile_key_index inline_key =
		type == IBV_QPT_UD && profile->max_inline_data_ud < profile->max_inline_data ?
			KEY_max_inline_data_ud :
			KEY_max_inline_data;
	uint32_t most_inline = (uint32_t)profile_get(profile, &profile_keys[inline_key]);

	if (!size_fits(profile, "max_send_wr", cap->max_send_wr, KEY_max_qp_wr, misfit) ||
	    !size_fits(profile, "max_send_sge", cap->max_send_sge, KEY_max_sge, misfit) ||
	    !size_fits(profile, "max_inline_data", cap->max_inline_data, inline_key, misfit))
		return false;
	if (profile->wqe_rounding != ROUNDING_NONE)
		return round_send_queue(profile, header_size(profile, type, opcodes), most_inline,
					cap, misfit);
	/* Stock programs count on inline data filling the room of the SGEs, and of two at least. */
	cap->max_inline_data =
		max_u32(cap->max_inline_data,
			min_u32(max_u32(cap->max_send_sge, 2) * SGE_SIZE, most_inline));
	cap->max_send_sge = max_u32(cap->max_send_sge, 1);
	return true;
}

bool size_receive_queue(const struct profile *profile, struct ibv_qp_cap *cap,
			struct misfit *misfit)
{
	uint32_t header = (uint32_t)profile->wqe_header_recv;
	uint32_t spare = (uint32_t)profile->rq_spare_bytes;
	uint32_t wqe_size;

	if (!size_fits(profile, "max_recv_wr", cap->max_recv_wr, KEY_max_qp_wr, misfit) ||
	    !size_fits(profile, "max_recv_sge", cap->max_recv_sge, KEY_max_sge, misfit))
		return false;
	cap->max_recv_sge = max_u32(cap->max_recv_sge, 1);
	if (profile->wqe_rounding == ROUNDING_NONE)
		return true;
	wqe_size = round_up_pow2(header + cap->max_recv_sge * SGE_SIZE);
	cap->max_recv_wr = min_u32(
		(round_up_pow2(cap->max_recv_wr * wqe_size + spare) - spare) / wqe_size, MAX_QP_WR);
	if (profile->reports_recv_sge_room)
		cap->max_recv_sge =
			min_u32((wqe_size - header) / SGE_SIZE, (uint32_t)profile->max_sge);
	return true;
}

/* One entry stays empty, to tell a full ring from an empty one. */
static uint32_t round_ring(uint32_t depth, uint64_t most)
{
	return (uint32_t)min_u64(round_up_pow2(depth + 1) - 1, most);
}

uint32_t size_srq(const struct profile *profile, uint32_t depth)
{
	return profile->wqe_rounding == ROUNDING_NONE ? depth :
							round_ring(depth, profile->max_srq_wr);
}

uint32_t size_cq(const struct profile *profile, uint32_t depth)
{
	return profile->rounds_cqs ? round_ring(depth, profile->max_cqe) : depth;
}
