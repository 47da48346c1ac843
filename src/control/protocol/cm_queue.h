/*
 * A process's commands for the connection manager lie in its view, and the directory says how many
 * the agent has carried out. So a burst takes no system call for each, and what an agent leaves
 * undone when it dies is there for the next.
 *
 * The process puts a command, and then asks whether the agent has caught up. The agent publishes
 * that it has, and then looks for another. These accesses are sequentially consistent, so at least
 * one sees the other.
 */
#pragma once

#include <string.h>

#include "control/protocol/cm.h"
#include "control/shared/view.h"

_Static_assert(sizeof(struct cm_command) <= sizeof(((struct view_command *)0)->body),
	       "a command fits its slot");

/* The command of VIEW_COMMANDS before @serial must have been carried out. */
static inline void cm_queue_put(struct process_view *view, uint64_t serial,
				const struct cm_command *command)
{
	struct view_command *slot = &view->commands[serial % VIEW_COMMANDS];

	memcpy(slot->body, command, sizeof(*command));
	atomic_store(&slot->serial, serial);
}

/* Returns false if the process has not put that command yet. */
static inline bool cm_queue_get(const struct process_view *view, uint64_t serial,
				struct cm_command *command)
{
	const struct view_command *slot = &view->commands[serial % VIEW_COMMANDS];

	if (atomic_load(&slot->serial) != serial)
		return false;
	memcpy(command, slot->body, sizeof(*command));
	return true;
}
