/*
 * The few files in which a cluster differs from the machine. Each function acts on the caller's
 * mount namespace, and ends the process if it fails.
 */
#pragma once

/* What all of the @count nodes inherit. */
void mounts_prepare_hub(unsigned int count);

/* The caller is in the node's other namespaces too. */
void mounts_prepare_node(const char *name);
