/* The sizes that a profile's driver makes of the ones that a program asks for. */
#pragma once

#include <infiniband/verbs.h>

#include "control/settings/profile.h"

/* Why a profile does not take a size. The text is whole but for profile_blame() of the key. */
struct misfit {
	enum profile_key_index key;
	char text[160];
};

/* Returns false. */
bool misfit_set(struct misfit *misfit, enum profile_key_index key, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* Whether @value, which the program calls @name, is within the limit @key. */
bool size_fits(const struct profile *profile, const char *name, uint64_t value,
	       enum profile_key_index key, struct misfit *misfit);

/*
 * Each turns its half of @cap into what the driver reports back, or returns false. @opcodes has a
 * bit for each enum ibv_wr_opcode that the queue must have room for.
 */
bool size_send_queue(const struct profile *profile, enum ibv_qp_type type, uint32_t opcodes,
		     struct ibv_qp_cap *cap, struct misfit *misfit);
bool size_receive_queue(const struct profile *profile, struct ibv_qp_cap *cap,
			struct misfit *misfit);

/* Both take a depth that is within the profile's limit. */
uint32_t size_srq(const struct profile *profile, uint32_t depth);
uint32_t size_cq(const struct profile *profile, uint32_t depth);
