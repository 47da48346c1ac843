#include "cli/json.h"

#include "base/log.h"

static json_t *unless_failed(json_t *value, int error)
{
	if (error)
		json_decref(value);
	return error ? NULL : value;
}

json_t *json_appended(json_t *array, json_t *element)
{
	return unless_failed(array, json_array_append_new(array, element));
}

json_t *json_joined(json_t *object, json_t *more)
{
	return unless_failed(object, json_object_update_new(object, more));
}

bool json_print(json_t *value, size_t flags)
{
	bool is_whole = value && (!json_dumpf(value, stdout, flags) || ferror(stdout));

	json_decref(value);
	if (is_whole)
		putchar('\n');
	else
		log_error("no memory for the JSON");
	return is_whole;
}
