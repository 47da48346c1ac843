/* Collects what a diagnosis finds. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/inspect/status/diagnose.h"

static struct problem *append(struct exam *exam)
{
	struct diagnosis *diagnosis = exam->diagnosis;

	if (diagnosis->count == exam->capacity) {
		size_t capacity = 2 * exam->capacity + 16;
		void *grown = reallocarray(diagnosis->problems, capacity, sizeof(struct problem));

		exam->is_short_of_memory |= !grown;
		if (!grown)
			return NULL;
		diagnosis->problems = grown;
		exam->capacity = capacity;
	}
	return &diagnosis->problems[diagnosis->count++];
}

bool report(struct exam *exam, enum problem_kind kind, const char *format, ...)
{
	const struct process_snapshot *peer = exam->peer.process;
	uint32_t *latest = &exam->latest[kind][peer ? process_slot(peer->status->id) + 1 : 0];
	struct problem *problem = *latest ? &exam->diagnosis->problems[*latest - 1] : NULL;
	va_list arguments;

	if (problem && problem->process == exam->process) {
		problem->count++;
		return true;
	}
	problem = append(exam);
	if (!problem)
		return true;
	*latest = (uint32_t)exam->diagnosis->count;
	*problem = (struct problem){ kind, exam->process, exam->qp ? exam->qp->number : 0, 1, "" };
	va_start(arguments, format);
	vsnprintf(problem->text, sizeof(problem->text), format, arguments);
	va_end(arguments);
	return true;
}
