/* The file of --report, which other jobs may share. It only ever gains whole lines. */
#pragma once

#include <jansson.h>

/*
 * A path such as /dev/stdout or /dev/fd/5 names what the reporter has inherited and is about to
 * close. This keeps that file as its stdout, which otherwise becomes /dev/null.
 */
void report_file_prepare(void);

/* Does nothing without --report. Prints the cause of a failure. */
void report_file_append(const json_t *record);
