/* The model of memory: operations take effect one at a time, in order, on plain arrays. */
#pragma once

#include "plan.h"

/* Both are whole buffers. It fills in the comparand of a swap that is meant to match. */
void model_execute(struct operation *op, uint8_t *requester, uint8_t *responder, size_t header);

/* Copies the first @length bytes that @pieces describe from one buffer to the same place in
 * another. */
void copy_pieces(uint8_t *to, const uint8_t *from, const struct pieces *pieces, size_t length);
bool pieces_match(const uint8_t *a, const uint8_t *b, const struct pieces *pieces);

/* The first offset at which @real is neither as in @before nor as in @after, or @length. */
size_t first_stray_byte(const uint8_t *real, const uint8_t *before, const uint8_t *after,
			size_t length);
