/*
 * Builds the command's JSON with Jansson. As with json_pack(), NULL stands for a value that memory
 * was short for: each function takes over its arguments, and passes a NULL on.
 */
#pragma once

#include <jansson.h>

#include "base/util.h"

json_t *json_appended(json_t *array, json_t *element);
/* Adds the members of @more to @object. */
json_t *json_joined(json_t *object, json_t *more);

/* To stdout, with a newline. Returns false, having said why, if @value is NULL. */
bool json_print(json_t *value, size_t flags);
