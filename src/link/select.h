/*
 * The link of a process under --roce. It gives UDP what is for addresses outside the fabric, and
 * the rings the rest. It has one lane.
 */
#pragma once

#include "link/wrapper.h"

struct select_link {
	struct wrapper wrapper; /* Of the rings. */
	struct link *udp;
	const struct session *session;
	struct link *chosen; /* Between reserve() and commit(). */
};

/* Takes the place of the rings in *@slot. */
void select_link_put_on(struct select_link *select, struct link **slot, struct link *udp,
			const struct session *session);
