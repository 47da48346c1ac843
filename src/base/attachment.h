/* Maps the shared memory of another process, as far as /proc and the files' permissions allow. */
#pragma once

#include <sys/types.h>

#include "base/interval_tree.h"

struct attachment {
	uint64_t shift; /* From an address of the other process's to ours. */
	struct range pages; /* Ours. It is empty if nothing is attached. */
	uint32_t pieces; /* How many mappings that has. */
};

/*
 * Maps the pages that @bytes touch in the process of @thread, and no others. Returns false unless
 * all are in shared mappings whose files can be found, or if this process has too many already.
 * A forked child does not get them.
 */
bool attachment_open(struct attachment *attachment, pid_t thread, struct range bytes,
		     bool is_writable);
/* Takes an empty one too. */
void attachment_close(struct attachment *attachment);
