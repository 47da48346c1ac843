/*
 * A host's ports are numbered across its devices. As in UCX and NCCL, each is a rail: rail 0 is
 * port 1 of the first device, and a device with one port leaves a number unused.
 */
#pragma once

#include "base/util.h"

#define MAX_DEVICES 16
#define MAX_DEVICE_PORTS 2
#define MAX_RAILS (MAX_DEVICES * MAX_DEVICE_PORTS)

static inline uint8_t rail_of(uint32_t device, uint32_t port_num)
{
	return (uint8_t)(device * MAX_DEVICE_PORTS + port_num - 1);
}

static inline uint8_t rail_device(uint32_t rail)
{
	return (uint8_t)(rail / MAX_DEVICE_PORTS);
}

static inline uint8_t rail_port_num(uint32_t rail)
{
	return (uint8_t)(rail % MAX_DEVICE_PORTS + 1);
}

/* The rail of port 1 of the same device. */
static inline uint8_t rail_first(uint32_t rail)
{
	return rail_of(rail_device(rail), 1);
}

/* A set of rails has a bit for each. */
static inline bool rails_have(uint32_t set, uint32_t rail)
{
	return rail < MAX_RAILS && set >> rail & 1;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): @rail is a declarator. */
#define for_each_rail(rail, set)                                                 \
	for (uint32_t rail##_rest = (set), rail;                                 \
	     rail##_rest && (rail = (uint32_t)__builtin_ctz(rail##_rest), true); \
	     rail##_rest &= rail##_rest - 1)
/* NOLINTEND(bugprone-macro-parentheses) */
