/* TRANSITION */
#pragma once

#include "device/fault/fail_nth.h"
#include "wire/packet.h"
