#include "device/engine/qpn_table.h"

#include <string.h>

#include "base/log.h"
#include "device/engine/capacity.h"
#include "device/engine/engine.h"

_Static_assert(MAX_QP + MAX_SRQ <= PROCESS_NUMBERS, "every QP and SRQ can have a number");

void numbers_init(struct numbers *numbers)
{
	*numbers = (struct numbers){ .table.limit = PROCESS_NUMBERS };
}

void numbers_destroy(struct numbers *numbers)
{
	idtable_clear(&numbers->table);
}

/* The agent gives the same block again to a second thread that asks for @ordinal. */
static int request_block(struct session *session, uint32_t ordinal, uint32_t *first)
{
	struct message message;
	int error;

	message_init(&message, REQUEST_BLOCK, &ordinal, sizeof(ordinal));
	error = session_call(session, &message, sizeof(*first), 0);
	if (!error)
		memcpy(first, message.body, sizeof(*first));
	return error;
}

static int take_block(struct numbers *numbers, struct session *session)
{
	int error = request_block(session, numbers->block_count,
				  &numbers->blocks[numbers->block_count]);

	numbers->block_count += !error;
	return error;
}

int numbers_prepare(struct engine *engine)
{
	struct numbers *numbers = &engine->numbers;
	const struct idtable *table = &numbers->table;
	uint32_t ordinal, next, first;
	int error = engine_enter(engine);

	if (error)
		return error;
	ordinal = numbers->block_count;
	next = table->count == table->capacity ? table->capacity : table->first_free;
	engine_leave(engine);
	if (next / BLOCK_NUMBERS < ordinal || ordinal == PROCESS_BLOCKS)
		return 0;
	error = request_block(&engine->session, ordinal, &first);
	engine_lock(engine);
	if (!error && numbers->block_count == ordinal)
		numbers->blocks[numbers->block_count++] = first;
	engine_leave(engine);
	return error;
}

int numbers_add(struct numbers *numbers, struct session *session, struct numbered *item)
{
	int index = idtable_add(&numbers->table, item);

	if (index < 0)
		return log_refusal(index, RULE_DEVICE_LIMIT, "no memory for another QP number");
	item->index = (uint32_t)index;
	while (item->index / BLOCK_NUMBERS >= numbers->block_count) {
		int error = take_block(numbers, session);

		if (error) {
			numbers_remove(numbers, item);
			return error;
		}
	}
	item->number = numbers->blocks[item->index / BLOCK_NUMBERS] + item->index % BLOCK_NUMBERS;
	return 0;
}

void numbers_remove(struct numbers *numbers, const struct numbered *item)
{
	idtable_remove(&numbers->table, item->index);
}
