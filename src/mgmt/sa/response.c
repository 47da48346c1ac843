/* Collects the records of a response. */
#include <stdlib.h>
#include <string.h>

#include "mgmt/mad/rmpp.h"
#include "mgmt/sa/internal.h"

static bool make_room(struct sa_call *call)
{
	size_t capacity = max_u64(2 * call->capacity, (size_t)4 * MAD_SIZE);
	uint8_t *larger;

	if (call->size + call->record_size <= call->capacity)
		return true;
	larger = capacity <= RMPP_MAX_SIZE ? realloc(call->response, capacity) : NULL;
	if (!larger)
		return false;
	call->response = larger;
	call->capacity = capacity;
	return true;
}

void sa_add(struct sa_call *call, const uint8_t record[MAX_RECORD_SIZE])
{
	if (call->status)
		return;
	if (call->header.method != METHOD_GET_TABLE && call->size > SA_DATA_OFFSET) {
		call->status = STATUS_SA_TOO_MANY_RECORDS;
	} else if (!make_room(call)) {
		call->status = STATUS_SA_NO_RESOURCES;
	} else {
		memcpy(call->response + call->size, record, call->record_size);
		call->size += call->record_size;
	}
}

bool sa_matches(const struct sa_call *call, const uint8_t record[MAX_RECORD_SIZE])
{
	uint64_t components = call->components;
	size_t offset = 0;

	for (size_t i = 0; i < RECORD_PARTS && call->parts[i]; i++) {
		if (!mad_layout_matches(call->parts[i], call->query + offset, record + offset,
					&components))
			return false;
		offset += call->parts[i]->size;
	}
	return true;
}

void sa_add_if_matching(struct sa_call *call, const uint8_t record[MAX_RECORD_SIZE])
{
	if (sa_matches(call, record))
		sa_add(call, record);
}
