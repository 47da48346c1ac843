/* Builds a message in a buffer of @size bytes that already holds a string. The excess is cut. */
#pragma once

#include "base/util.h"

void append_text(char *text, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);
/* Puts ", " first, unless @list is empty. */
void append_item(char *list, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);
