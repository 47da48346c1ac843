/* Regions whose pages the program has given up, and pages that a child has been denied. */
#pragma once

#include "device/inspect/inspect.h"
#include "device/observer.h"

/* Without any lock, and perhaps inside the program's allocator or a signal handler. */
uint16_t stale_locate(void);
void stale_withheld_page_touched(uint64_t address, uint16_t registered);

/* Under the engine's lock. */
void stale_region_accessed(const struct memory_event *access);
void stale_packet_received(const struct qp_info *qp);
