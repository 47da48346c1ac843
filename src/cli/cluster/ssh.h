/* The `ssh` of a cluster's nodes, which is the verbena command under that name. */
#pragma once

/* Returns the exit status. */
int ssh_main(int argc, char **argv);
