/* A fabric's directory, which one agent at a time holds by a lock on it. */
#pragma once

#include "control/settings/settings.h"

struct run_dir {
	char path[PATH_MAX];
	int fd;
	int marker_fd; /* Each process gets a copy, and so keeps its shared lock. */
	bool owns_root; /* Its parent is ours too, and goes with the last fabric. */
};

/*
 * Makes the directory, or takes what a killed agent left. Returns -EBUSY, in silence, if another
 * agent holds it. Prints the cause of any other failure.
 */
int run_dir_claim(struct run_dir *run_dir, const struct settings *settings);

/* Follows -EBUSY, with the locked descriptor that the other agent has handed over. */
void run_dir_inherit(struct run_dir *run_dir, int fd);

int run_dir_open_marker(struct run_dir *run_dir);
/* Whether a process of an earlier agent's still runs. To be asked before run_dir_hold_marker(). */
bool run_dir_has_survivors(const struct run_dir *run_dir);
void run_dir_hold_marker(const struct run_dir *run_dir);

/* Removes what an earlier fabric has left. */
void run_dir_empty(const struct run_dir *run_dir);
void run_dir_remove(const struct run_dir *run_dir, const char *subdirectory);

/* Lets other users read the hosts' sysfs. The agent still turns them away at its socket. */
void run_dir_allow_search(const struct run_dir *run_dir);

/* Removes the directory with all that it holds. */
void run_dir_release(struct run_dir *run_dir);
