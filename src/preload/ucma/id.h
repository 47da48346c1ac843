/* The handles by which librdmacm names the ids of this process. */
#pragma once

#include "preload/ucma/ucma.h"

/* NULL if no id has that handle. */
struct ucma_id *ucma_id_find(uint32_t handle);
