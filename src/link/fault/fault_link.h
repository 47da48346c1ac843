/*
 * A faulty wire around another link: it gives each packet that the process sends its fate, and
 * holds it until it is due. A held packet counts as not yet taken, or as an answer owed, so on a
 * ring only a lost one starts a timer.
 */
#pragma once

#include "control/settings/fate.h"
#include "link/wrapper.h"

struct fault_link;

/* Takes the place of the link in *@slot, with no faults yet. Returns NULL if memory is short. */
struct fault_link *fault_link_put_on(struct link **slot, struct session *session);

/* With no faults, all that it holds leaves as soon as there is room. */
void fault_link_set(struct fault_link *faulty, const struct packet_faults *faults);

/* Whether it has no faults, and holds nothing. */
bool fault_link_is_idle(const struct fault_link *faulty);

/* What it still holds is lost. */
void fault_link_take_off(struct link **slot);
