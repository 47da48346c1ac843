/* The findings in report files, each with all that the files' records say of it. */
#pragma once

#include <jansson.h>

#include "base/util.h"

/*
 * A finding is its first record, with the total as "count", all its hosts as "hosts" and the path
 * of its file as "report". Its "type" is "finding" or "suppressed".
 */
struct findings {
	json_t *list;
	json_t *by_content; /* To merge what several processes or jobs have found alike. */
	json_t *by_origin; /* To find the one that a "repeated" record counts. */
};

void findings_init(struct findings *findings);

/* Adds those in the file at @path, or for "-" in stdin. Prints why if it fails. */
int findings_read(struct findings *findings, const char *path);

/* A member of a record, of a stack or of a frame. What is null or missing is empty, or 0. */
static inline const char *text_in(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static inline json_int_t number_in(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}
