/*
 * One finding of the checker, as it travels: to a peer through the view, and to the program that
 * prints it. It holds no pointer, and a reader treats it as input.
 */
#pragma once

#include "base/util.h"

#define REPORT_STACKS 6
#define REPORT_FRAMES 20

struct report_frame {
	uint64_t module : 16; /* Where its file's path starts in `modules`. */
	uint64_t address : 48; /* A return address, as that file counts them. */
};

struct report_stack {
	char label[24]; /* Such as "deregistered". */
	int32_t pid;
	uint32_t depth;
	struct report_frame frames[REPORT_FRAMES];
};

#define TABLE_STACKS 256

/* Stacks that a process shows to its peers, placed by their ids. */
struct stack_table {
	struct shown_stack {
		_Atomic uint32_t id; /* 0 while the rest changes. */
		uint32_t depth;
		struct report_frame frames[REPORT_FRAMES];
	} stacks[TABLE_STACKS];
	uint32_t modules_size;
	char modules[8192];
};

struct report {
	uint32_t rule;
	uint32_t is_error;
	uint32_t may_be_meant; /* A warning that comes with the line to suppress it. */
	int32_t pid;
	uint32_t qpn; /* May be 0. */
	char call[48]; /* Each text may be empty. */
	char message[384];
	char request[192];
	uint32_t stack_count;
	uint32_t modules_size;
	struct report_stack stacks[REPORT_STACKS];
	char modules[2048];
};

#define END_TEXT(text) ((text)[sizeof(text) - 1] = '\0')

/* Makes a report from elsewhere safe to use, but for its rule and its frames' `module`. */
static inline void report_sanitize(struct report *report)
{
	END_TEXT(report->call);
	END_TEXT(report->message);
	END_TEXT(report->request);
	END_TEXT(report->modules);
	report->stack_count = min_u32(report->stack_count, REPORT_STACKS);
	for (uint32_t i = 0; i < report->stack_count; i++) {
		END_TEXT(report->stacks[i].label);
		report->stacks[i].depth = min_u32(report->stacks[i].depth, REPORT_FRAMES);
	}
}

static inline const char *report_module(const struct report *report, struct report_frame frame)
{
	return frame.module < sizeof(report->modules) ? report->modules + frame.module : "";
}
