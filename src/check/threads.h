/* What /proc says about the program's threads. Without /proc, both answers are false. */
#pragma once

#include <stdbool.h>

/* Whether the program has no second thread, which could end a wait of the first. */
bool threads_program_has_one(void);

/* Whether a thread is asleep in poll(), select() or epoll_wait() until @fd is readable. */
bool threads_one_waits_for(int fd);
