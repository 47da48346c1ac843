/*
 * A fabric's shared memory is one sparse memfd, which grows. It starts with the directory and the
 * doorbells. The agent's records follow, and then an extent for each process's view and for each
 * pair's rings. So a peer costs no descriptor, and the file is all that the next agent needs.
 */
#pragma once

#include "base/shm.h"
#include "control/shared/directory.h"

#define FABRIC_FILE_NAME "verbena-fabric"

#define DIRECTORY_OFFSET 0
#define DOORBELLS_OFFSET SHM_ALIGN(sizeof(struct directory))
#define RECORDS_OFFSET (DOORBELLS_OFFSET + SHM_ALIGN(sizeof(struct doorbells)))

/* Where `ulimit -f` stops the agent from growing the fabric's file, it goes on in further files. */
struct file_extent {
	uint64_t offset;
	uint64_t size;
};
