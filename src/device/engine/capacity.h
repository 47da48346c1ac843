/* What the adapter has. control/settings/capacity.h has the engine's limits, which a profile may
 * lower. */
#pragma once

#include "control/settings/capacity.h"
#include "device/object.h"
#include "wire/port.h"
