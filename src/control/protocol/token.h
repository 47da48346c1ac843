/* Small structures as hexadecimal text, for environment variables that only Verbena reads. */
#pragma once

#include "base/util.h"

/* The room for the text of @size bytes, with its NUL. */
#define TOKEN_SIZE(size) (2 * (size) + 1)

void token_format(char *text, const void *bytes, size_t size);

/* Returns what follows the token, or NULL, with @bytes zeroed, if @text is NULL or has none. */
const char *token_parse(void *bytes, size_t size, const char *text);

/* Fills @bytes with what no other user can guess. */
int token_generate(void *bytes, size_t size);
