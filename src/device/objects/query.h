/* What the device and its port say about themselves. */
#pragma once

#include "device/objects/context.h"

/* Completion timestamps count nanoseconds. */
#define CORE_CLOCK_KHZ 1000000

int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr);
int query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr);
/* Returns -ENODATA for an empty entry, which it fills with zeroes. */
int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
	      struct ibv_gid_entry *entry);
int query_pkey(struct ibv_context *context, uint32_t port, uint32_t index, __be16 *pkey);
