/* The reporter's sockets, and the requests of control/protocol/job.h. */
#pragma once

#include "control/protocol/job.h"

/* @first_process may conclude the job. Fills in the ticket's address and secret. */
int server_start(struct job_ticket *ticket, pid_t first_process, int counts_fd);

/* Serves what comes within @timeout_ms. Returns true if @pidfd, which may be -1, is readable. */
bool server_serve(int pidfd, int timeout_ms);

/* Removes the socket that is a file. */
void server_unlink(void);
