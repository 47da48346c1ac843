/* Text files as editors, mail and web pages leave them. */
#pragma once

#include "base/util.h"

/*
 * Rewrites the @size bytes at @text, which a NUL follows, without UTF-16 and invisible characters.
 * Returns false if they are no text.
 */
bool text_make_plain(char *text, size_t size);

/* Cuts the next line from *@rest, which becomes NULL after the last. */
char *text_next_line(char **rest);
