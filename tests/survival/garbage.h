/* What the senders of nonsense share. Each runs in a child, the vandal, on a host of its own. */
#pragma once

#include "control/client/session.h"
#include "fabric.h"

#define BYSTANDERS_PORT 7000

uint32_t below(uint64_t limit);
/* Mostly with zeroes and small numbers, which get past more checks than noise does. */
void spoil(void *bytes, size_t size);
struct session *join(void);

/* These take the struct address of a bystander. */
void send_cm_commands(struct peer *test, void *bystander);
void send_mads(struct peer *test, void *bystander);
