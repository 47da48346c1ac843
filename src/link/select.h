/*
 * The link of a process under --roce. It gives UDP what is for addresses outside the fabric, and
 * the rings the rest. A multicast goes to both. It has one lane.
 */
#pragma once

#include "link/wrapper.h"

struct select_link {
	struct wrapper wrapper; /* Of the rings. */
	struct link *udp;
	const struct session *session;

	/* Between reserve() and commit(). */
	struct link *chosen;
	struct departure copy; /* Of a multicast, for UDP. Its address is NULL if there is none. */
};

/* Takes the place of the rings in *@slot. */
void select_link_put_on(struct select_link *select, struct link **slot, struct link *udp,
			const struct session *session);
