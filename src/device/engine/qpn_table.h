/* The numbers of this process's QPs and XRC SRQs, by which packets find them. */
#pragma once

#include "base/idtable.h"
#include "control/client/session.h"

struct engine;

/* Embedded in what has a number. */
struct numbered {
	uint32_t number;
	uint32_t index; /* In the process's view. */
	bool is_srq;
};

struct numbers {
	struct idtable table;
	uint32_t block_count;
	uint32_t blocks[PROCESS_BLOCKS]; /* The first number of each. */
};

void numbers_init(struct numbers *numbers);
void numbers_destroy(struct numbers *numbers);

/*
 * Gets the next block of numbers if one is due, without holding the engine while the agent answers.
 * numbers_add() then calls the agent only if other threads have taken the last numbers meanwhile.
 */
int numbers_prepare(struct engine *engine);
int numbers_add(struct numbers *numbers, struct session *session, struct numbered *item);
void numbers_remove(struct numbers *numbers, const struct numbered *item);

/* Takes any @number, and returns NULL if nothing here has it. */
static inline struct numbered *numbers_find(const struct numbers *numbers,
					    const struct session *session, uint32_t number)
{
	struct block_owner owner = directory_owner(session->directory, number);
	struct numbered *item = idtable_get(&numbers->table, number_index(owner, number));

	return item && item->number == number ? item : NULL;
}
