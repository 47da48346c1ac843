#include "device/objects/qpn_table.h"

#include <string.h>

#include "base/log.h"
#include "device/objects/capacity.h"

_Static_assert(MAX_QP + MAX_SRQ <= PROCESS_NUMBERS, "every QP and SRQ can have a number");

void numbers_init(struct numbers *numbers)
{
	*numbers = (struct numbers){ .table.limit = PROCESS_NUMBERS };
}

void numbers_destroy(struct numbers *numbers)
{
	idtable_clear(&numbers->table);
}

static int take_block(struct numbers *numbers, struct session *session)
{
	struct message message;
	int error;

	message_init(&message, REQUEST_BLOCK, NULL, 0);
	error = session_call(session, &message, sizeof(uint32_t), 0);
	if (error)
		return error;
	memcpy(&numbers->blocks[numbers->block_count++], message.body, sizeof(uint32_t));
	return 0;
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

void numbers_move(struct numbers *numbers, struct numbered *item)
{
	numbers->table.entries[item->index].item = item;
}
