/* Text files as editors, mail and web pages leave them. */
#pragma once

#include <stdio.h>

#include "base/util.h"

/*
 * Rewrites the @size bytes at @text, which a NUL follows, without UTF-16 and invisible characters.
 * Returns false if they are no text.
 */
bool text_make_plain(char *text, size_t size);

/* Cuts the next line from *@rest, which becomes NULL after the last. */
char *text_next_line(char **rest);

/* Shows control characters as '?', so that a name from a user's file cannot steer a terminal. */
void text_put_plain(FILE *out, const char *text);
