/*
 * The files of the port's counters. Those in the tree are empty: whoever opens one gets a private
 * file with the value of that moment. As in sysfs, going back to its start gives a fresh one.
 */
#pragma once

#include "base/util.h"

/* Whether the last part of @path, which may be NULL, is the name of a counter. */
bool counter_file_is_named(const char *path);

/*
 * Takes the result of opening such a path with @flags, and returns it, with the private file behind
 * it if it was a counter's. Fails as open() does.
 */
int counter_file_adopt(int fd, int flags);
