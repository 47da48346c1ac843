/* Direct copy: the owner's side. It shows peers what they may touch, and takes that back. */
#pragma once

#include "link/ring/ring_pair.h"
#include "transport/keys.h"

/* Lets direct copies in and out of this process, as far as the settings and the system allow. */
void direct_export_start(struct session *session);

void direct_export_show_key(struct rings *rings, const struct memory_key *entry);

/* When this returns, no direct copy is using the key, and none will. */
void direct_export_hide_key(struct rings *rings, const struct memory_key *entry);

/*
 * When this returns, the peer is making no direct copy that the view, as it now stands, does not
 * allow. It waits only for a thread that is running, never for a stopped one.
 */
void direct_export_revoke(struct ring_pair *main_pair);
