#include "memory.h"

static void gather(uint8_t *message, const uint8_t *buffer, const struct pieces *pieces)
{
	for (int i = 0; i < pieces->count; message += pieces->at[i++].length)
		memcpy(message, buffer + pieces->at[i].offset, pieces->at[i].length);
}

/* Leaves the first @skip bytes of the list, and those beyond the message, as they are. */
static void scatter(uint8_t *buffer, const struct pieces *pieces, size_t skip,
		    const uint8_t *message, size_t length)
{
	for (const struct piece *piece = pieces->at; length; piece++) {
		size_t skipped = min_u64(skip, piece->length);
		size_t size = min_u64(length, piece->length - skipped);

		memcpy(buffer + piece->offset + skipped, message, size);
		skip -= skipped;
		message += size;
		length -= size;
	}
}

static void execute_atomic(struct operation *op, uint8_t *requester, uint8_t *target)
{
	uint64_t word;

	memcpy(&word, target, 8);
	scatter(requester, &op->local, 0, target, 8);
	if (op->compare_matches)
		op->compare_add = word;
	if (op->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word += op->compare_add;
	else if (word == op->compare_add)
		word = op->swap;
	memcpy(target, &word, 8);
}

void model_execute(struct operation *op, uint8_t *requester, uint8_t *responder, size_t header)
{
	uint8_t *target = responder + op->remote_offset;

	if (is_atomic(op->opcode)) {
		execute_atomic(op, requester, target);
	} else if (changes_target(op->opcode)) {
		gather(target, requester, &op->local);
	} else if (op->opcode == IBV_WR_RDMA_READ) {
		scatter(requester, &op->local, 0, target, op->length);
	} else if (is_send(op->opcode)) {
		uint8_t *message = malloc(op->length + 1);

		gather(message, requester, &op->local);
		scatter(responder, &op->receive, header, message, op->length);
		free(message);
	}
}

void copy_pieces(uint8_t *to, const uint8_t *from, const struct pieces *pieces, size_t length)
{
	for (const struct piece *piece = pieces->at; length; piece++) {
		size_t size = min_u64(length, piece->length);

		memcpy(to + piece->offset, from + piece->offset, size);
		length -= size;
	}
}

bool pieces_match(const uint8_t *a, const uint8_t *b, const struct pieces *pieces)
{
	for (const struct piece *piece = pieces->at; piece < pieces->at + pieces->count; piece++) {
		if (memcmp(a + piece->offset, b + piece->offset, piece->length))
			return false;
	}
	return true;
}

size_t first_stray_byte(const uint8_t *real, const uint8_t *before, const uint8_t *after,
			size_t length)
{
	size_t i = 0;

	if (!memcmp(real, after, length))
		return length;
	while (i < length && (real[i] == before[i] || real[i] == after[i]))
		i++;
	return i;
}
